#include "ort/ep.h"

#include "ort/allocator.h"
#include "ort/bridge.h"
#include "ort/graph.h"
#include "ort/host_imports.h"
#include "ort/outcome.h"
#include "ort/overlap.h"
#include "ort/region.h"
#include "ort/stream.h"
#include "ort/terminate.h"
#include "ort/transfer.h"

#include <berth/ort.h>

#include <stdlib.h>
#include <string.h>

static _Thread_local const berth_ort_ep *newest;

static const char *ORT_API_CALL get_name(const OrtEp *base) {
    return ((const berth_ort_ep *)base)->factory->ep_name;
}

static OrtStatus *claim_one_of(berth_ort_ep *ep, const OrtNode **nodes, size_t count,
                               OrtEpGraphSupportInfo *support) {
    for (size_t i = 0; i < count && !ep->refusing; i++) {
        const char *domain = NULL;
        const char *provider = NULL;
        BERTH_ORT_TRY(berth_ort->Node_GetDomain(nodes[i], &domain));
        BERTH_ORT_TRY(berth_ort->Node_GetEpName(nodes[i], &provider));
        /* Not a call of one of the model's functions, which may yet expand into nodes of ours. */
        bool builtin =
            !*domain || !strcmp(domain, "ai.onnx.ml") || !strcmp(domain, "com.microsoft");
        ep->refusing = builtin && !(provider && *provider);
        if (ep->refusing)
            BERTH_ORT_TRY(
                berth_ort_ep_api->EpGraphSupportInfo_AddNodesToFuse(support, &nodes[i], 1, NULL));
    }
    return NULL;
}

/* ONNX Runtime crashes when Run gets a stream and no node is on its device, so such a session must
 * not come to be. An error from GetCapability is only logged; one from Compile is final. */
static OrtStatus *claim_to_refuse(berth_ort_ep *ep, const OrtGraph *graph,
                                  OrtEpGraphSupportInfo *support) {
    size_t count = 0;
    BERTH_ORT_TRY(berth_ort->Graph_GetNumNodes(graph, &count));
    const OrtNode **nodes = calloc(count + 1, sizeof(const OrtNode *));
    if (!nodes)
        return berth_ort_error(BERTH_NO_MEMORY());
    OrtStatus *status = berth_ort->Graph_GetNodes(graph, nodes, count);
    if (!status)
        status = claim_one_of(ep, nodes, count, support);
    free(nodes);
    return status;
}

static OrtStatus *ORT_API_CALL get_capability(OrtEp *base, const OrtGraph *graph,
                                              OrtEpGraphSupportInfo *support) {
    berth_ort_ep *ep = (berth_ort_ep *)base;
    bool has_streams = ep->factory->device->has_streams;
    const OrtNode *parent = NULL;
    size_t claimed = 0;
    ep->refusing = false;
    BERTH_ORT_TRY(berth_ort->Graph_GetParentNode(graph, &parent));
    if (!parent) {
        BERTH_ORT_TRY(berth_ort_results_note_inputs(&ep->inputs, graph));
        BERTH_ORT_TRY(berth_ort_results_note(&ep->results, graph));
    }
    BERTH_ORT_TRY(berth_ort_claim_regions(graph, ep, has_streams, support, &claimed));
    if (has_streams && !parent && claimed == 0 && !ep->compiled_in_main_graph)
        return claim_to_refuse(ep, graph, support);
    return NULL;
}

static void ORT_API_CALL release_regions(OrtEp *base, OrtNodeComputeInfo **regions, size_t count) {
    (void)base;
    for (size_t i = 0; i < count; i++) {
        berth_ort_region_release(regions[i]);
        regions[i] = NULL;
    }
}

static OrtStatus *ORT_API_CALL compile(OrtEp *base, const OrtGraph **graphs,
                                       const OrtNode **fused_nodes, size_t count,
                                       OrtNodeComputeInfo **regions, OrtNode **context_nodes) {
    (void)context_nodes;
    berth_ort_ep *ep = (berth_ort_ep *)base;
    if (ep->refusing)
        return BERTH_ORT_FAIL(BERTH_UNSUPPORTED,
                              "%s can run no node of this model's main graph, so the session could "
                              "not use a stream; choose %s, which also imports memory",
                              ep->factory->ep_name, BERTH_EP_CPU);
    for (size_t i = 0; i < count; i++) {
        const OrtNode *parent = NULL;
        OrtStatus *status = berth_ort->Graph_GetParentNode(graphs[i], &parent);
        if (!status)
            status = berth_ort_region_create(ep, graphs[i], fused_nodes[i], &regions[i]);
        if (status) {
            release_regions(base, regions, i);
            return status;
        }
        ep->compiled_in_main_graph = ep->compiled_in_main_graph || !parent;
    }
    return NULL;
}

static OrtStatus *ORT_API_CALL create_stream(OrtEp *base, const OrtMemoryDevice *device,
                                             OrtSyncStreamImpl **stream) {
    (void)device;
    return berth_ort_stream_create(((berth_ort_ep *)base)->factory, base, BERTH_ORT_SESSIONS_STREAM,
                                   stream);
}

static OrtStatus *ORT_API_CALL create_allocator(OrtEp *base, const OrtMemoryInfo *info,
                                                OrtAllocator **allocator) {
    (void)info;
    return berth_ort_allocator_create(((berth_ort_ep *)base)->factory, base, allocator);
}

static OrtStatus *ORT_API_CALL synchronize(OrtEp *base) {
    berth_ort_ep *ep = (berth_ort_ep *)base;
    return berth_ort_status(berth_ort_order_device(ep->factory, ep, ep->runs == 0));
}

static berth_ort_stream *given_stream(const berth_ort_ep *ep, const OrtRunOptions *options) {
    berth_ort_stream *stream = berth_ort_stream_of_options(options);
    return stream && stream->factory == ep->factory ? stream : NULL;
}

/* As ONNX Runtime reads it. */
static bool only_queues(const OrtRunOptions *options) {
    const char *entry =
        berth_ort->GetRunConfigEntry(options, "disable_synchronize_execution_providers");
    return entry && strcmp(entry, "0") != 0;
}

/* After an exception ONNX Runtime does not end a run, and the thread's next one makes up for it. */
static _Thread_local berth_device *waiting_on;

static void end_external_wait(berth_device *device, const berth_ort_stream *given) {
    if (!device || waiting_on != device)
        return;
    device->backend->end_external_wait(device, given ? given->queue : NULL);
    waiting_on = NULL;
}

static void begin_external_wait(berth_device *device, const OrtRunOptions *options) {
    if (!device->backend->begin_external_wait ||
        !(berth_ort_stream_is_lent(berth_ort_stream_of_options(options)) ||
          berth_ort->GetRunConfigEntry(options, BERTH_ORT_RUN_BRIDGE)))
        return;
    device->backend->begin_external_wait(device);
    end_external_wait(waiting_on, NULL);
    waiting_on = device;
}

static void start_on_any_device(berth_ort_ep *ep) {
    berth_ort_trim_before_run(ep);
    berth_ort_overlap_begin(ep);
    berth_ort_host_imports_begin(ep);
}

static berth_status end_on_any_device(berth_ort_ep *ep, const OrtRunOptions *options) {
    berth_status moved = berth_ort_overlap_end(ep);
    berth_status status = berth_ort_host_imports_end(ep);
    berth_ort_trim_after_run(ep, options);
    return status == BERTH_OK ? moved : status;
}

static OrtStatus *first_of(OrtStatus *first, OrtStatus *second) {
    if (first)
        berth_ort->ReleaseStatus(second);
    return first ? first : second;
}

static OrtStatus *ORT_API_CALL start_run(OrtEp *base, const OrtRunOptions *options) {
    berth_ort_ep *ep = (berth_ort_ep *)base;
    bool queues = only_queues(options);
    if (queues)
        begin_external_wait(ep->factory->device, options);
    OrtStatus *status = berth_ort_bridge_begin(ep, ep->factory, options);
    if (status) {
        end_external_wait(ep->factory->device, NULL);
        return status;
    }
    berth_ort_run_enter(ep->factory, options);
    ep->runs++;
    ep->queueing_runs += queues;
    berth_ort_transfer_set_for_one_run(true);
    berth_ort_stream *given = given_stream(ep, options);
    if (given)
        given->session = ep;
    berth_ort_outcome_begin(ep, given);
    /* Other providers' nodes use an import of `cpu` in place, with no call to us that could wait
     * for its frame. A failure stays in the stream, for our first node to report. */
    if (given && ep->declined_a_node && berth_ort_host_imports_exist())
        (void)berth_stream_drain(given->queue);
    start_on_any_device(ep);
    return NULL;
}

static OrtStatus *ORT_API_CALL end_run(OrtEp *base, const OrtRunOptions *options,
                                       bool synchronous) {
    berth_ort_ep *ep = (berth_ort_ep *)base;
    berth_ort_stream *given = given_stream(ep, options);
    berth_ort_outcome_end(ep, given, synchronous);
    OrtStatus *status = berth_ort_status(end_on_any_device(ep, options));
    if (status)
        status = berth_ort_outcome_note(given, status);
    end_external_wait(ep->factory->device, given);
    berth_ort_transfer_set_for_one_run(false);
    ep->queueing_runs -= only_queues(options);
    ep->runs--;
    berth_ort_run_leave(ep->factory, options);
    status = first_of(status, berth_ort_bridge_end(options));
    return first_of(status, berth_ort_stream_end_run(ep->factory, synchronous));
}

static void watch_host_run(const OrtRunOptions *options) {
    berth_ort_run_withhold_stream(options);
    berth_ort_profile_forget();
    berth_ort_terminate_watch(options);
}

static OrtStatus *ORT_API_CALL start_host_run(OrtEp *base, const OrtRunOptions *options) {
    start_on_any_device((berth_ort_ep *)base);
    watch_host_run(options);
    return NULL;
}

static OrtStatus *ORT_API_CALL end_host_run(OrtEp *base, const OrtRunOptions *options,
                                            bool synchronous) {
    (void)synchronous;
    OrtStatus *status = berth_ort_status(end_on_any_device((berth_ort_ep *)base, options));
    status = first_of(berth_ort_run_return_stream(options), status);
    watch_host_run(NULL);
    return status;
}

static OrtStatus *ORT_API_CALL get_kernel_registry(OrtEp *base,
                                                   const OrtKernelRegistry **registry) {
    *registry = ((berth_ort_ep *)base)->factory->kernels;
    return NULL;
}

OrtStatus *berth_ort_ep_create(berth_ort_factory *factory, const OrtSessionOptions *session,
                               const OrtLogger *logger, OrtEp **result) {
    bool has_streams = factory->device->has_streams;
    bool on_host = factory->device->computes_on_host;
    berth_ort_options options;
    BERTH_ORT_TRY(
        berth_ort_options_read(session, factory->ep_name, has_streams && on_host, &options));
    options.program.device = factory->device;
    options.threads = on_host ? options.threads : 1;
    berth_weights_sweep(&options.program.weights);
    berth_ort_ep *ep = malloc(sizeof *ep);
    if (!ep)
        return berth_ort_error(BERTH_NO_MEMORY());
    *ep = (berth_ort_ep){.factory = factory, .logger = logger, .options = options};
    ep->base = (OrtEp){
        .ort_version_supported = berth_ort_version_up_to_25(),
        .GetName = get_name,
        .GetCapability = get_capability,
        .Compile = compile,
        .ReleaseNodeComputeInfos = release_regions,
        .CreateAllocator = create_allocator,
        .CreateSyncStreamForDevice = create_stream,
        .OnRunStart = has_streams ? start_run : start_host_run,
        .OnRunEnd = has_streams ? end_run : end_host_run,
        .GetKernelRegistry = get_kernel_registry,
    };
    *BERTH_ORT_EP_25(ep) = has_streams
                               ? (berth_ort_ep_25){.Sync = synchronize}
                               : (berth_ort_ep_25){.CreateProfiler = berth_ort_profiler_create};
    berth_status status = berth_workspaces_create(&ep->options.program.workspaces);
    if (status == BERTH_OK && has_streams)
        status = berth_ort_workers_create(options.threads, logger, &ep->workers);
    if (status != BERTH_OK) {
        berth_workspaces_release(ep->options.program.workspaces);
        free(ep);
        return berth_ort_error(status);
    }
    OrtStatus *uncopied = berth_ort->CloneSessionOptions(session, &ep->session_options);
    if (uncopied) {
        berth_ort_ep_release(&ep->base);
        return uncopied;
    }
    newest = has_streams ? ep : NULL;
    *result = &ep->base;
    return NULL;
}

const berth_ort_ep *berth_ort_ep_take_newest(void) {
    const berth_ort_ep *ep = newest;
    newest = NULL;
    return ep;
}

void berth_ort_ep_release(OrtEp *base) {
    berth_ort_ep *ep = (berth_ort_ep *)base;
    if (!ep)
        return;
    if (newest == ep)
        newest = NULL;
    berth_ort_bridges_close(ep);
    berth_ort_trim_close(ep);
    berth_workspaces_release(ep->options.program.workspaces);
    berth_ort_workers_detach(ep->workers);
    berth_ort_results_clear(&ep->inputs);
    berth_ort_results_clear(&ep->results);
    berth_pool_free(&ep->names);
    berth_ort->ReleaseSessionOptions(ep->session_options);
    free(ep);
}

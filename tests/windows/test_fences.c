/* D3D12 fences on the CPU devices, with the stand-in for Direct3D. */
#include "gpu/support.h"
#include "windows/direct3d/standin.h"

#include <winternl.h>

static berth_device *device;
static _Atomic long *live_objects;

typedef struct fence {
    ID3D12Fence *theirs;
    HANDLE handle;
    standin_fence *state;
    berth_semaphore *ours;
} fence;

/* On the last adapter, so that the others have to be passed over. */
static fence open_fence(void) {
    IDXGIFactory1 *factory = NULL;
    IDXGIAdapter1 *adapter = NULL;
    ID3D12Device *direct3d = NULL;
    fence made = {0};
    require(CreateDXGIFactory1(&IID_IDXGIFactory1, (void **)&factory) == S_OK &&
            IDXGIFactory1_EnumAdapters1(factory, ADAPTERS - 1, &adapter) == S_OK &&
            D3D12CreateDevice((IUnknown *)adapter, D3D_FEATURE_LEVEL_11_0, &IID_ID3D12Device,
                              (void **)&direct3d) == S_OK &&
            ID3D12Device_CreateFence(direct3d, 0, D3D12_FENCE_FLAG_SHARED, &IID_ID3D12Fence,
                                     (void **)&made.theirs) == S_OK &&
            ID3D12Device_CreateSharedHandle(direct3d, (ID3D12DeviceChild *)made.theirs, NULL,
                                            GENERIC_ALL, NULL, &made.handle) == S_OK);
    ID3D12Device_Release(direct3d);
    made.state = map_file(number_of(made.handle), sizeof *made.state);
    assert_ok(
        import_semaphore(device, BERTH_SEMAPHORE_D3D12_FENCE, number_of(made.handle), &made.ours));
    return made;
}

static void close_fence(fence self) {
    berth_semaphore_release(self.ours);
    unmap_file(self.state, sizeof *self.state);
    require(CloseHandle(self.handle));
    ID3D12Fence_Release(self.theirs);
    assert_int_equal(*live_objects, 0);
}

TEST(a_fence_is_a_timeline_for_the_host) {
    fence self = open_fence();
    assert_ok(berth_semaphore_wait(self.ours, 0, 0));
    assert_fails(berth_semaphore_wait(self.ours, 1, 0), BERTH_TIMEOUT, "value 1");
    assert_int_equal(self.state->requests, 0);
    uint64_t start = now_ns();
    assert_fails(berth_semaphore_wait(self.ours, 1, 5 * MILLISECOND), BERTH_TIMEOUT, "value 1");
    assert_true(now_ns() - start >= 5 * MILLISECOND);
    assert_ok(berth_semaphore_signal(self.ours, 5));
    assert_int_equal(ID3D12Fence_GetCompletedValue(self.theirs), 5);
    assert_fails(berth_semaphore_signal(self.ours, 4), BERTH_INVALID_ARGUMENT, "back from 5");
    assert_fails(berth_semaphore_signal(self.ours, UINT64_MAX), BERTH_INVALID_ARGUMENT, "removed");
    ID3D12Fence_Signal(self.theirs, 9);
    assert_int_equal(timeline_value(self.ours), 9);
    assert_fails(berth_semaphore_fail(self.ours, ""), BERTH_UNSUPPORTED, "no failed state");
    close_fence(self);
}

TEST(a_long_wait_on_a_stream_asks_for_one_event) {
    fence self = open_fence();
    berth_stream *stream = make_stream(device);
    assert_ok(queue_wait(stream, self.ours, 1));
    assert_ok(queue_signal(stream, self.ours, 2));
    assert_fails(berth_stream_synchronize(stream, 300 * MILLISECOND), BERTH_TIMEOUT, "stream");
    ID3D12Fence_Signal(self.theirs, 1);
    assert_ok(berth_stream_synchronize(stream, PATIENCE));
    assert_int_equal(self.state->value, 2);
    assert_in_range(self.state->requests, 0, 1);
    assert_ok(queue_wait(stream, self.ours, 3));
    assert_ok(queue_signal(stream, self.ours, 4));
    berth_stream_release(stream);
    assert_int_equal(self.state->value, 2);
    close_fence(self);
}

TEST(a_removed_device_fails_the_wait_that_it_ends) {
    fence self = open_fence();
    berth_stream *stream = make_stream(device);
    berth_semaphore *done = make_semaphore(BERTH_TIMELINE);
    assert_ok(queue_wait(stream, self.ours, 1));
    assert_ok(queue_signal(stream, done, 1));
    sleep_ns(10 * MILLISECOND);
    self.state->value = UINT64_MAX;
    assert_fails(berth_semaphore_wait(done, 1, PATIENCE), BERTH_FAILED, "has been removed");
    berth_stream_release(stream);
    berth_semaphore_release(done);
    close_fence(self);
}

TEST(a_fence_opens_by_its_name_and_nothing_else_passes_for_one) {
    fence self = open_fence();
    struct {
        UNICODE_STRING name;
        wchar_t room[MAX_PATH];
    } found = {0};
    require(NtQueryObject(self.handle, ObjectNameInformation, &found, sizeof found, NULL) == 0);
    berth_semaphore_desc desc = {sizeof desc, BERTH_SEMAPHORE_D3D12_FENCE,
                                 .pointer = wcsrchr(found.name.Buffer, L'\\') + 1};
    berth_semaphore *named = NULL;
    assert_ok(berth_semaphore_import(NULL, &desc, &named));
    assert_ok(berth_semaphore_signal(named, 3));
    assert_int_equal(self.state->value, 3);
    berth_semaphore_release(named);

    const berth_status invalid = BERTH_INVALID_ARGUMENT;
    desc.handle = number_of(self.handle);
    assert_fails(berth_semaphore_import(NULL, &desc, &named), invalid, "either");
    desc = (berth_semaphore_desc){sizeof desc, desc.type, .pointer = L"no such fence"};
    assert_fails(berth_semaphore_import(NULL, &desc, &named), invalid, "no adapter");
    int other = make_file(4096);
    assert_fails(import_semaphore(NULL, desc.type, other, &named), invalid, "no adapter");
    assert_fails(import_semaphore(NULL, BERTH_SEMAPHORE_TIMELINE_WIN32, other, &named), invalid,
                 "share a D3D12 fence");
    assert_int_equal(close_handle(other), 0);
    close_fence(self);
}

int main(void) {
    const struct CMUnitTest fences[] = {
        leak_checked(a_fence_is_a_timeline_for_the_host),
        leak_checked(a_long_wait_on_a_stream_asks_for_one_event),
        leak_checked(a_removed_device_fails_the_wait_that_it_ends),
        leak_checked(a_fence_opens_by_its_name_and_nothing_else_passes_for_one),
    };
    device = device_named("cpu-stream");
    live_objects = library_symbol("d3d12.dll", "standin_objects");
    return cmocka_run_group_tests(fences, NULL, NULL);
}

#include "renderer.h"

#include "compute_queue.h"

#include <string.h>

#define CHECK(call) ((call) >= VK_SUCCESS ? (void)0 : die(#call, "failed"))
#define LOAD(name) ((PFN_##name)vkGetDeviceProcAddr(self->device, #name))
#define LOAD_AS(type, name) ((type *)vkGetDeviceProcAddr(self->device, #name))
#define TYPE(name) VK_STRUCTURE_TYPE_##name

typedef struct buffer {
    VkBuffer buffer;
    VkDeviceMemory memory;
    VkDeviceSize size;
} buffer;

struct renderer {
    VkInstance instance;
    VkPhysicalDevice physical;
    VkDevice device;
    VkQueue queue; /* of family 0, as any family can copy */
    VkSemaphore timelines[2];
    bool exports_timeline;
    size_t frame_bytes;
    buffer picture, frames, staging, host;
    const buffer *shared;
    uint8_t *host_bytes; /* for uploading the picture, and then for reading results */
    VkCommandPool pool;
    VkCommandBuffer draws[MOST_SLOTS], read;
    void *compute_queue, *compute_queue_data;
};

static bool has_uuid(VkPhysicalDevice device, const char *uuid) {
    VkPhysicalDeviceIDProperties ids = {.sType = TYPE(PHYSICAL_DEVICE_ID_PROPERTIES)};
    vkGetPhysicalDeviceProperties2(
        device, &(VkPhysicalDeviceProperties2){TYPE(PHYSICAL_DEVICE_PROPERTIES_2), .pNext = &ids});
    char text[48] = "uuid:";
    for (int i = 0; i < (int)VK_UUID_SIZE; i++)
        (void)sprintf(text + strlen(text), i >= 4 && i <= 10 && i % 2 == 0 ? "-%02x" : "%02x",
                      ids.deviceUUID[i]);
    return strcmp(text, uuid) == 0;
}

static void choose_device(renderer *self, const char *uuid) {
    VkApplicationInfo application = {TYPE(APPLICATION_INFO), .apiVersion = VK_API_VERSION_1_2};
    CHECK(vkCreateInstance(
        &(VkInstanceCreateInfo){TYPE(INSTANCE_CREATE_INFO), .pApplicationInfo = &application}, NULL,
        &self->instance));
    VkPhysicalDevice devices[16];
    uint32_t count = sizeof devices / sizeof devices[0];
    CHECK(vkEnumeratePhysicalDevices(self->instance, &count, devices));
    for (uint32_t i = 0; i < count && !self->physical; i++)
        if (!uuid || has_uuid(devices[i], uuid))
            self->physical = devices[i];
    if (!self->physical)
        die("Vulkan lacks the device", uuid ? uuid : "it has none");
}

static bool has_extension(const renderer *self, const char *name) {
    static VkExtensionProperties offered[1024];
    uint32_t count = sizeof offered / sizeof offered[0];
    CHECK(vkEnumerateDeviceExtensionProperties(self->physical, NULL, &count, offered));
    while (count > 0 && strcmp(offered[count - 1].extensionName, name) != 0)
        count--;
    return count > 0;
}

static void create_compute_queue(renderer *self) {
    queue_properties sizes = {.type = QUEUE_PROPERTIES};
    vkGetPhysicalDeviceProperties2(
        self->physical,
        &(VkPhysicalDeviceProperties2){TYPE(PHYSICAL_DEVICE_PROPERTIES_2), .pNext = &sizes});
    if (!(self->compute_queue_data = calloc(1, sizes.data_size)))
        die("the compute queue", "out of memory");
    CHECK(LOAD_AS(queue_creator, vkCreateExternalComputeQueueNV)(
        self->device, &(queue_creation){QUEUE_CREATION, NULL, self->queue}, NULL,
        &self->compute_queue));
    LOAD_AS(queue_reader, vkGetExternalComputeQueueDataNV)
    (self->compute_queue, &(queue_number){QUEUE_DATA_REQUEST, NULL, 0}, self->compute_queue_data);
}

static void create_device(renderer *self, bool offers_queue) {
    const VkExternalSemaphoreHandleTypeFlagBits fd =
        VK_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD_BIT;
    VkSemaphoreTypeCreateInfo kind = {TYPE(SEMAPHORE_TYPE_CREATE_INFO), NULL,
                                      VK_SEMAPHORE_TYPE_TIMELINE, 0};
    VkExternalSemaphoreProperties external = {.sType = TYPE(EXTERNAL_SEMAPHORE_PROPERTIES)};
    vkGetPhysicalDeviceExternalSemaphoreProperties(
        self->physical,
        &(VkPhysicalDeviceExternalSemaphoreInfo){TYPE(PHYSICAL_DEVICE_EXTERNAL_SEMAPHORE_INFO),
                                                 &kind, fd},
        &external);
    self->exports_timeline =
        external.externalSemaphoreFeatures & VK_EXTERNAL_SEMAPHORE_FEATURE_EXPORTABLE_BIT;
    offers_queue =
        offers_queue && self->exports_timeline && has_extension(self, COMPUTE_QUEUE_EXTENSION);
    queue_number reservation = {QUEUE_RESERVATION, NULL, 1};
    VkDeviceCreateInfo device = {
        TYPE(DEVICE_CREATE_INFO),
        &(VkPhysicalDeviceTimelineSemaphoreFeatures){
            TYPE(PHYSICAL_DEVICE_TIMELINE_SEMAPHORE_FEATURES), offers_queue ? &reservation : NULL,
            VK_TRUE},
        .queueCreateInfoCount = 1,
        .pQueueCreateInfos =
            &(VkDeviceQueueCreateInfo){TYPE(DEVICE_QUEUE_CREATE_INFO), .queueCount = 1,
                                       .pQueuePriorities = &(float){1}},
        .enabledExtensionCount = 1U + self->exports_timeline + offers_queue,
        .ppEnabledExtensionNames =
            (const char *[]){VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME,
                             VK_KHR_EXTERNAL_SEMAPHORE_FD_EXTENSION_NAME, COMPUTE_QUEUE_EXTENSION},
    };
    CHECK(vkCreateDevice(self->physical, &device, NULL, &self->device));
    vkGetDeviceQueue(self->device, 0, 0, &self->queue);
    VkExportSemaphoreCreateInfo exported = {TYPE(EXPORT_SEMAPHORE_CREATE_INFO), NULL, fd};
    kind.pNext = self->exports_timeline ? &exported : NULL;
    for (int i = DRAWN; i <= INFERRED; i++)
        CHECK(vkCreateSemaphore(self->device,
                                &(VkSemaphoreCreateInfo){TYPE(SEMAPHORE_CREATE_INFO), &kind, 0},
                                NULL, &self->timelines[i]));
    if (offers_queue)
        create_compute_queue(self);
}

static buffer create_buffer(const renderer *self, size_t size, bool on_host, bool shared) {
    const VkExternalMemoryHandleTypeFlags fd = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT;
    VkExternalMemoryBufferCreateInfo external = {TYPE(EXTERNAL_MEMORY_BUFFER_CREATE_INFO), NULL,
                                                 fd};
    VkBufferCreateInfo info = {TYPE(BUFFER_CREATE_INFO), shared ? &external : NULL, .size = size,
                               .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                        VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    buffer made;
    CHECK(vkCreateBuffer(self->device, &info, NULL, &made.buffer));
    VkMemoryRequirements needs;
    VkPhysicalDeviceMemoryProperties memory;
    vkGetBufferMemoryRequirements(self->device, made.buffer, &needs);
    vkGetPhysicalDeviceMemoryProperties(self->physical, &memory);
    /* Vulkan lists plain memory of the host before the GPU's own that the host can see. */
    VkMemoryPropertyFlags wanted =
        on_host ? VK_MEMORY_PROPERTY_HOST_COHERENT_BIT : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    uint32_t type = 0;
    while (!(needs.memoryTypeBits >> type & 1) ||
           !(memory.memoryTypes[type].propertyFlags & wanted))
        if (++type == memory.memoryTypeCount)
            die("Vulkan", "no memory type suits");
    VkExportMemoryAllocateInfo exported = {TYPE(EXPORT_MEMORY_ALLOCATE_INFO), NULL, fd};
    VkMemoryAllocateInfo allocation = {TYPE(MEMORY_ALLOCATE_INFO), shared ? &exported : NULL,
                                       made.size = needs.size, type};
    CHECK(vkAllocateMemory(self->device, &allocation, NULL, &made.memory));
    CHECK(vkBindBufferMemory(self->device, made.buffer, made.memory, 0));
    return made;
}

/* Where the families differ, it also hands that range from one API to the other. */
static void barrier(VkCommandBuffer commands, const buffer *which, size_t offset, size_t size,
                    uint32_t from, uint32_t to) {
    const VkAccessFlags all = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT;
    VkBufferMemoryBarrier order = {
        TYPE(BUFFER_MEMORY_BARRIER), NULL, all, all, from, to, which->buffer, offset, size};
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                         VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_HOST_BIT, 0, 0,
                         NULL, 1, &order, 0, NULL);
}

static void copy(VkCommandBuffer commands, const buffer *from, const buffer *to,
                 VkBufferCopy range) {
    barrier(commands, from, range.srcOffset, range.size, 0, 0);
    vkCmdCopyBuffer(commands, from->buffer, to->buffer, 1, &range);
}

static VkCommandBuffer begin(VkCommandBuffer commands) {
    CHECK(vkBeginCommandBuffer(
        commands, &(VkCommandBufferBeginInfo){.sType = TYPE(COMMAND_BUFFER_BEGIN_INFO)}));
    return commands;
}

static void upload(const renderer *self, const uint8_t *picture, size_t size) {
    memcpy(self->host_bytes, picture, size);
    copy(begin(self->read), &self->host, &self->picture, (VkBufferCopy){0, 0, size});
    CHECK(vkEndCommandBuffer(self->read));
    VkSubmitInfo info = {TYPE(SUBMIT_INFO), .commandBufferCount = 1,
                         .pCommandBuffers = &self->read};
    CHECK(vkQueueSubmit(self->queue, 1, &info, VK_NULL_HANDLE));
    renderer_finish(self);
}

renderer *renderer_open(const char *uuid, size_t frame_bytes, uint32_t slots, way how,
                        const uint8_t *picture, size_t picture_bytes) {
    renderer *self = calloc(1, sizeof *self);
    if (!self)
        die("renderer_open", "out of memory");
    choose_device(self, uuid);
    create_device(self, how == JOINED);
    bool staged = how == STAGED;
    self->frame_bytes = frame_bytes;
    self->frames = create_buffer(self, 2 * frame_bytes * slots, false, !staged);
    if (staged)
        self->staging = create_buffer(self, 2 * frame_bytes * slots, true, true);
    self->shared = staged ? &self->staging : &self->frames;
    self->picture = create_buffer(self, picture_bytes, false, false);
    self->host = create_buffer(self, picture_bytes, true, false);
    CHECK(vkMapMemory(self->device, self->host.memory, 0, VK_WHOLE_SIZE, 0,
                      (void **)&self->host_bytes));
    VkCommandPoolCreateInfo pool = {TYPE(COMMAND_POOL_CREATE_INFO), NULL,
                                    VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, 0};
    CHECK(vkCreateCommandPool(self->device, &pool, NULL, &self->pool));
    VkCommandBufferAllocateInfo commands = {TYPE(COMMAND_BUFFER_ALLOCATE_INFO), NULL, self->pool,
                                            VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
    for (uint32_t i = 0; i < slots; i++)
        CHECK(vkAllocateCommandBuffers(self->device, &commands, &self->draws[i]));
    CHECK(vkAllocateCommandBuffers(self->device, &commands, &self->read));
    upload(self, picture, picture_bytes);
    return self;
}

int renderer_export_memory(const renderer *self, size_t *size) {
    VkMemoryGetFdInfoKHR info = {TYPE(MEMORY_GET_FD_INFO_KHR), NULL, self->shared->memory,
                                 VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT};
    int fd = -1;
    CHECK(LOAD(vkGetMemoryFdKHR)(self->device, &info, &fd));
    *size = self->shared->size;
    return fd;
}

const void *renderer_compute_queue(const renderer *self) {
    return self->compute_queue_data;
}

int renderer_export_timeline(const renderer *self, timeline which) {
    VkSemaphoreGetFdInfoKHR info = {TYPE(SEMAPHORE_GET_FD_INFO_KHR), NULL, self->timelines[which],
                                    VK_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD_BIT};
    int fd = -1;
    if (self->exports_timeline)
        CHECK(LOAD(vkGetSemaphoreFdKHR)(self->device, &info, &fd));
    return fd;
}

static void submit(const renderer *self, VkCommandBuffer commands, uint64_t value, bool signals) {
    bool waits = !signals && self->exports_timeline;
    VkSubmitInfo info = {
        TYPE(SUBMIT_INFO),
        &(VkTimelineSemaphoreSubmitInfo){TYPE(TIMELINE_SEMAPHORE_SUBMIT_INFO), NULL, waits, &value,
                                         signals, &value},
        .waitSemaphoreCount = waits,
        .pWaitSemaphores = &self->timelines[INFERRED],
        .pWaitDstStageMask = &(VkPipelineStageFlags){VK_PIPELINE_STAGE_ALL_COMMANDS_BIT},
        .commandBufferCount = 1,
        .pCommandBuffers = &commands,
        .signalSemaphoreCount = signals,
        .pSignalSemaphores = &self->timelines[DRAWN],
    };
    CHECK(vkQueueSubmit(self->queue, 1, &info, VK_NULL_HANDLE));
}

void renderer_draw(const renderer *self, uint32_t slot, size_t offset, uint64_t drawn) {
    size_t size = self->frame_bytes;
    size_t frame = 2 * size * slot;
    VkCommandBuffer commands = begin(self->draws[slot]);
    copy(commands, &self->picture, &self->frames, (VkBufferCopy){offset, frame, size});
    if (self->shared == &self->staging)
        copy(commands, &self->frames, &self->staging, (VkBufferCopy){frame, frame, size});
    barrier(commands, self->shared, frame, 2 * size, 0, VK_QUEUE_FAMILY_EXTERNAL);
    CHECK(vkEndCommandBuffer(commands));
    submit(self, commands, drawn, true);
}

void renderer_finish(const renderer *self) {
    CHECK(vkQueueWaitIdle(self->queue));
}

const uint8_t *renderer_read(const renderer *self, uint32_t slot, size_t offset, size_t size,
                             uint64_t inferred) {
    size_t frame = 2 * self->frame_bytes * slot;
    size_t result = frame + self->frame_bytes;
    barrier(begin(self->read), self->shared, frame, 2 * self->frame_bytes, VK_QUEUE_FAMILY_EXTERNAL,
            0);
    if (self->shared == &self->staging)
        copy(self->read, &self->staging, &self->frames,
             (VkBufferCopy){result, result, self->frame_bytes});
    copy(self->read, &self->frames, &self->host, (VkBufferCopy){result + offset, offset, size});
    barrier(self->read, &self->host, offset, size, 0, 0);
    CHECK(vkEndCommandBuffer(self->read));
    submit(self, self->read, inferred, false);
    renderer_finish(self);
    return self->host_bytes;
}

void renderer_close(renderer *self) {
    const buffer *buffers[] = {&self->picture, &self->frames, &self->staging, &self->host};
    for (int i = 0; i < 4; i++) {
        vkDestroyBuffer(self->device, buffers[i]->buffer, NULL);
        vkFreeMemory(self->device, buffers[i]->memory, NULL);
    }
    vkDestroyCommandPool(self->device, self->pool, NULL);
    for (int i = DRAWN; i <= INFERRED; i++)
        vkDestroySemaphore(self->device, self->timelines[i], NULL);
    if (self->compute_queue)
        LOAD_AS(queue_destroyer, vkDestroyExternalComputeQueueNV)
    (self->device, self->compute_queue, NULL);
    free(self->compute_queue_data);
    vkDestroyDevice(self->device, NULL);
    vkDestroyInstance(self->instance, NULL);
    free(self);
}

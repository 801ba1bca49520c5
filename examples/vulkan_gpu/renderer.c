#include "renderer.h"

#include <string.h>
#include <vulkan/vulkan.h>

#define CHECK(call) ((call) >= VK_SUCCESS ? (void)0 : die(#call, "failed"))
#define LOAD(name) ((PFN_##name)vkGetDeviceProcAddr(self->device, #name))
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
    VkSemaphore timeline;
    bool exports_timeline;
    size_t frame_bytes;
    buffer picture, frames, staging, host;
    const buffer *shared;
    uint8_t *host_bytes; /* for uploading the picture, and then for reading results */
    VkCommandPool pool;
    VkCommandBuffer draw, read;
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

static void create_device(renderer *self) {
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
    VkDeviceCreateInfo device = {
        TYPE(DEVICE_CREATE_INFO),
        &(VkPhysicalDeviceTimelineSemaphoreFeatures){
            TYPE(PHYSICAL_DEVICE_TIMELINE_SEMAPHORE_FEATURES), NULL, VK_TRUE},
        .queueCreateInfoCount = 1,
        .pQueueCreateInfos =
            &(VkDeviceQueueCreateInfo){TYPE(DEVICE_QUEUE_CREATE_INFO), .queueCount = 1,
                                       .pQueuePriorities = &(float){1}},
        .enabledExtensionCount = self->exports_timeline ? 2 : 1,
        .ppEnabledExtensionNames = (const char *[]){VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME,
                                                    VK_KHR_EXTERNAL_SEMAPHORE_FD_EXTENSION_NAME},
    };
    CHECK(vkCreateDevice(self->physical, &device, NULL, &self->device));
    vkGetDeviceQueue(self->device, 0, 0, &self->queue);
    VkExportSemaphoreCreateInfo exported = {TYPE(EXPORT_SEMAPHORE_CREATE_INFO), NULL, fd};
    kind.pNext = self->exports_timeline ? &exported : NULL;
    CHECK(vkCreateSemaphore(self->device,
                            &(VkSemaphoreCreateInfo){TYPE(SEMAPHORE_CREATE_INFO), &kind, 0}, NULL,
                            &self->timeline));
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

/* Where the families differ, it also hands the buffer from one API to the other. */
static void barrier(VkCommandBuffer commands, const buffer *which, uint32_t from, uint32_t to) {
    const VkAccessFlags all = VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT;
    VkBufferMemoryBarrier order = {
        TYPE(BUFFER_MEMORY_BARRIER), NULL, all, all, from, to, which->buffer, 0, VK_WHOLE_SIZE};
    vkCmdPipelineBarrier(commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                         VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_HOST_BIT, 0, 0,
                         NULL, 1, &order, 0, NULL);
}

static void copy(VkCommandBuffer commands, const buffer *from, const buffer *to,
                 VkBufferCopy range) {
    barrier(commands, from, 0, 0);
    vkCmdCopyBuffer(commands, from->buffer, to->buffer, 1, &range);
}

static VkCommandBuffer begin(VkCommandBuffer commands) {
    CHECK(vkBeginCommandBuffer(
        commands, &(VkCommandBufferBeginInfo){.sType = TYPE(COMMAND_BUFFER_BEGIN_INFO)}));
    return commands;
}

static void upload(const renderer *self, const uint8_t *picture, size_t size) {
    memcpy(self->host_bytes, picture, size);
    copy(begin(self->draw), &self->host, &self->picture, (VkBufferCopy){0, 0, size});
    CHECK(vkEndCommandBuffer(self->draw));
    VkSubmitInfo info = {TYPE(SUBMIT_INFO), .commandBufferCount = 1,
                         .pCommandBuffers = &self->draw};
    CHECK(vkQueueSubmit(self->queue, 1, &info, VK_NULL_HANDLE));
    renderer_finish(self);
}

renderer *renderer_open(const char *uuid, size_t frame_bytes, bool staged, const uint8_t *picture,
                        size_t picture_bytes) {
    renderer *self = calloc(1, sizeof *self);
    if (!self)
        die("renderer_open", "out of memory");
    choose_device(self, uuid);
    create_device(self);
    self->frame_bytes = frame_bytes;
    self->frames = create_buffer(self, 2 * frame_bytes, false, !staged);
    if (staged)
        self->staging = create_buffer(self, 2 * frame_bytes, true, true);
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
    CHECK(vkAllocateCommandBuffers(self->device, &commands, &self->draw));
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

int renderer_export_timeline(const renderer *self) {
    VkSemaphoreGetFdInfoKHR info = {TYPE(SEMAPHORE_GET_FD_INFO_KHR), NULL, self->timeline,
                                    VK_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD_BIT};
    int fd = -1;
    if (self->exports_timeline)
        CHECK(LOAD(vkGetSemaphoreFdKHR)(self->device, &info, &fd));
    return fd;
}

static void submit(const renderer *self, VkCommandBuffer commands, uint64_t value, bool signals) {
    VkSubmitInfo info = {
        TYPE(SUBMIT_INFO),
        &(VkTimelineSemaphoreSubmitInfo){TYPE(TIMELINE_SEMAPHORE_SUBMIT_INFO), NULL, !signals,
                                         &value, signals, &value},
        .waitSemaphoreCount = !signals,
        .pWaitSemaphores = &self->timeline,
        .pWaitDstStageMask = &(VkPipelineStageFlags){VK_PIPELINE_STAGE_ALL_COMMANDS_BIT},
        .commandBufferCount = 1,
        .pCommandBuffers = &commands,
        .signalSemaphoreCount = signals,
        .pSignalSemaphores = &self->timeline,
    };
    CHECK(vkQueueSubmit(self->queue, 1, &info, VK_NULL_HANDLE));
}

void renderer_draw(const renderer *self, size_t offset, uint64_t drawn) {
    copy(begin(self->draw), &self->picture, &self->frames,
         (VkBufferCopy){offset, 0, self->frame_bytes});
    if (self->shared == &self->staging)
        copy(self->draw, &self->frames, &self->staging, (VkBufferCopy){0, 0, self->frame_bytes});
    barrier(self->draw, self->shared, 0, VK_QUEUE_FAMILY_EXTERNAL);
    CHECK(vkEndCommandBuffer(self->draw));
    submit(self, self->draw, drawn, true);
}

void renderer_finish(const renderer *self) {
    CHECK(vkQueueWaitIdle(self->queue));
}

const uint8_t *renderer_read(const renderer *self, size_t offset, size_t size, uint64_t inferred) {
    size_t result = self->frame_bytes;
    barrier(begin(self->read), self->shared, VK_QUEUE_FAMILY_EXTERNAL, 0);
    if (self->shared == &self->staging)
        copy(self->read, &self->staging, &self->frames,
             (VkBufferCopy){result, result, self->frame_bytes});
    copy(self->read, &self->frames, &self->host, (VkBufferCopy){result + offset, offset, size});
    barrier(self->read, &self->host, 0, 0);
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
    vkDestroySemaphore(self->device, self->timeline, NULL);
    vkDestroyDevice(self->device, NULL);
    vkDestroyInstance(self->instance, NULL);
    free(self);
}

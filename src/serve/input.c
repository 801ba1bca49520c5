#include "serve/input.h"

#include "base/frame_tensor.h"
#include "core/image.h"
#include "core/memory.h"
#include "core/stream.h"

#include <stdlib.h>

berth_device *berth_serve_gpu_of(const berth_memory *memory) {
    return memory->device->computes_on_host ? NULL : memory->device;
}

const char *berth_serve_gpu_id(const berth_device *gpu) {
    for (berth_device_id_kind kind = BERTH_DEVICE_UUID; gpu && kind <= BERTH_DEVICE_PCI; kind++)
        if (berth_device_id(gpu, kind))
            return berth_device_id(gpu, kind);
    return gpu ? berth_device_name(gpu) : "";
}

static size_t count_crops(const berth_wire_input *header) {
    return header->format && header->memory ? header->crop_count : 0;
}

static berth_status read_frame_desc(const berth_wire_input *header,
                                    const berth_tensor_info *declared, berth_serve_input *input) {
    berth_frame_desc *desc = &input->desc;
    if (!berth_frame_has_type(declared->type))
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "\"%s\" is %s, but a frame becomes float32, float16, uint8 or int8",
                          declared->name, berth_element_describe(declared->type)->name);
    memcpy(desc, header->desc, sizeof header->desc);
    desc->struct_size = sizeof *desc;
    desc->siting = header->siting;
    desc->type = declared->type;
    desc->scale = header->memory ? header->scale : 0;
    desc->zero_point = header->memory ? header->zero_point : 0;
    if (desc->order > BERTH_ORDER_GRAY)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "a model's input is in RGB, BGR or gray");
    size_t crops = count_crops(header);
    if (crops > BERTH_SERVE_MAX_CROPS)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "a request has at most %d crops",
                          BERTH_SERVE_MAX_CROPS);
    berth_tensor_info one_row = *declared;
    berth_tensor_info picture;
    one_row.dims[0] = crops ? 1 : declared->dims[0];
    BERTH_TRY(berth_shape_apply_frame(&one_row, header->width, header->height, desc, &picture));
    picture.dims[0] = crops ? (int64_t)crops : 1;
    return berth_shape_apply(declared, picture.dims, (size_t)picture.rank, &input->tensor);
}

static berth_status read_frame(const berth_wire_input *header, const berth_tensor_info *declared,
                               struct berth_room room, berth_serve_input *input) {
    if (header->layout_count > BERTH_COUNT_OF(header->layouts))
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "a frame has at most three planes");
    BERTH_TRY(read_frame_desc(header, declared, input));
    berth_image_desc image = {
        .struct_size = sizeof image,
        .format = header->format,
        .width = header->width,
        .height = header->height,
        .offset = room.offset + header->offset,
        .layouts = header->layout_count ? header->layouts : NULL,
        .layout_count = header->layout_count,
    };
    BERTH_TRY(berth_room_check(room, declared->name, header->offset, "input_capacity"));
    BERTH_TRY(BERTH_IN_CONTEXT(berth_image_map(input->memory, &image, &input->image),
                               "the frame for \"%s\", with an input_capacity of %zu",
                               declared->name, room.size));
    input->end = berth_image_end(input->image);
    return berth_room_check(room, declared->name, input->end - room.offset, "input_capacity");
}

static berth_status read_tensor(const berth_wire_input *header, const berth_tensor_info *declared,
                                struct berth_room room, berth_serve_input *input) {
    berth_tensor_info *tensor = &input->tensor;
    BERTH_TRY(berth_shape_apply(declared, header->shape.dims, (size_t)header->shape.rank, tensor));
    size_t offset = header->memory ? header->offset : room.offset;
    input->end = offset + tensor->size;
    if (!header->memory)
        BERTH_TRY(berth_room_check(room, declared->name, tensor->size, "input_capacity"));
    BERTH_TRY(BERTH_IN_CONTEXT(berth_memory_map(input->memory, offset, tensor->size, &tensor->data),
                               "\"%s\"", declared->name));
    bool aligned = (offset & (berth_element_bytes(tensor->type) - 1)) == 0;
    input->needs_copy = input->memory->dma_buf || !aligned;
    return BERTH_OK;
}

berth_status berth_serve_input_read(const berth_wire_input *header,
                                    const berth_tensor_info *declared, berth_memory *memory,
                                    struct berth_room room, berth_serve_input *input) {
    berth_memory_retain(memory);
    *input = (berth_serve_input){
        .memory = memory, .gpu = berth_serve_gpu_of(memory), .needs_copy = true};
    struct berth_room within = header->memory ? (struct berth_room){0, memory->size} : room;
    BERTH_TRY((header->format ? read_frame : read_tensor)(header, declared, within, input));
    BERTH_TRY(berth_room_check(room, declared->name, count_crops(header) * sizeof *input->crops,
                               "input_capacity"));
    return berth_room_check(room, declared->name, input->tensor.size, "input_capacity");
}

berth_status berth_serve_input_read_crops(const berth_wire_input *header, const void *room,
                                          berth_serve_input *input) {
    size_t size = count_crops(header) * sizeof *input->crops;
    if (size == 0)
        return BERTH_OK;
    if (!(input->crops = malloc(size)))
        return BERTH_NO_MEMORY();
    memcpy(input->crops, room, size);
    return BERTH_OK;
}

void berth_serve_input_release(berth_serve_input *input) {
    berth_image_release(input->image);
    berth_memory_release(input->memory);
    free(input->crops);
    input->crops = NULL;
    input->image = NULL;
    input->memory = NULL;
}

berth_status berth_serve_staging_reserve(berth_device *gpu, size_t size, berth_memory **staging) {
    if (berth_memory_size(*staging) >= size)
        return BERTH_OK;
    berth_memory_release(*staging);
    return berth_memory_allocate(gpu, size, staging);
}

berth_status berth_serve_input_stage(const berth_serve_input *input, berth_memory *staging,
                                     size_t offset) {
    if (input->crops)
        return berth_frame_crops_to_tensor(input->image, &input->desc, input->crops,
                                           (size_t)input->tensor.dims[0], staging, offset, NULL);
    if (input->image)
        return berth_frame_to_tensor(input->image, &input->desc, staging, offset, NULL);
    berth_copy copy = {staging->address + offset, input->tensor.data, input->tensor.size, staging,
                       input->memory};
    return berth_device_copy(staging->device, &copy, NULL);
}

/* Where a client's inputs lie: in its ring, or in a memory that it shares with the server. */
#include "core/frame.h"
#include "core/image.h"
#include "core/memory.h"
#include "serve/client.h"

static berth_status begin_input(berth_client *client, size_t input) {
    BERTH_TRY(berth_client_acquire(client, 0));
    if (input >= client->model->input_count)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "there is no input %zu: the model has %zu", input,
                          client->model->input_count);
    return BERTH_OK;
}

static berth_shared_memory *find_shared(berth_client *self, const berth_memory *memory) {
    for (size_t i = 0; i < BERTH_SERVE_MAX_MEMORIES; i++)
        if (self->shared[i].memory == memory)
            return &self->shared[i];
    return NULL;
}

/* Of those that no request needs: one that its owner has released, an empty one, or the oldest. */
static berth_shared_memory *find_vacancy(berth_client *self) {
    berth_shared_memory *oldest = NULL;
    for (berth_shared_memory *entry = self->shared; entry < self->shared + BERTH_SERVE_MAX_MEMORIES;
         entry++) {
        if (entry->frame > self->channel->collected || entry->request > self->submitted)
            continue;
        if (!entry->memory || entry->memory->references == 1)
            return entry;
        oldest = !oldest || entry->request < oldest->request ? entry : oldest;
    }
    return oldest;
}

static berth_status add_shared(berth_client *self, berth_memory *memory,
                               berth_shared_memory **entry) {
    if (!(*entry = find_vacancy(self)))
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "the pending requests already use %d memories",
                          BERTH_SERVE_MAX_MEMORIES);
    berth_status status = self->state == BERTH_CONNECTED
                              ? berth_client_share(self, (size_t)(*entry - self->shared), memory)
                              : BERTH_OK;
    /* We cannot tell which memory that server now has by this number, so it gets no more frames. */
    if (status == BERTH_DISCONNECTED || status == BERTH_TIMEOUT) {
        berth_channel_finish(self->channel);
        status = self->flags & BERTH_CLIENT_RECONNECT
                     ? BERTH_OK
                     : BERTH_FAIL(BERTH_DISCONNECTED, "the connection to the server has ended");
    }
    BERTH_TRY(BERTH_IN_CONTEXT(status, "cannot share the memory"));
    berth_memory_retain(memory);
    berth_memory_release((*entry)->memory);
    (*entry)->memory = memory;
    return BERTH_OK;
}

/* `memory` is NULL for the ring. */
static berth_status put_input(berth_client *self, size_t index, berth_wire_input *header,
                              berth_memory *memory) {
    berth_known_input *known = &self->inputs[index];
    header->memory = memory != NULL;
    if (memory || !known->request || !berth_wire_equal(header, &known->header, sizeof *header)) {
        struct berth_room room = self->layout.of[index];
        room.offset += self->slot.frame_offset;
        berth_serve_input input;
        berth_status status =
            berth_serve_input_read(header, &self->model->tensors[index],
                                   memory ? memory : berth_client_memory(self), room, &input);
        berth_serve_input_release(&input);
        BERTH_TRY(status);
        known->header = *header;
        known->desc = input.desc;
        known->size = input.end - (memory ? 0 : room.offset);
    }
    if (memory) {
        berth_shared_memory *entry = find_shared(self, memory);
        if (!entry)
            BERTH_TRY(add_shared(self, memory, &entry));
        entry->request = self->submitted + 1;
        header->memory = (uint16_t)(entry - self->shared + 1);
    }
    /* A request that was waiting in this slot is now partly overwritten. */
    self->held = 0;
    known->request = self->submitted + 1;
    berth_wire_update((berth_wire_input *)self->slot.frame + index, header, sizeof *header);
    return BERTH_OK;
}

/* A side ring has the input capacity for each picture, whatever its type. */
static berth_status lay_out_side_ring(const berth_client *self, size_t index,
                                      struct berth_room *room, size_t *size) {
    size_t page = berth_os_page_size();
    size_t slot_size = 0;
    bool overflow = false;
    for (size_t i = 0; i < self->model->input_count; i++) {
        size_t bytes = self->layout.of[i].size;
        if (self->model->tensors[i].rank == 4 && bytes < self->hello.input_capacity)
            bytes = self->hello.input_capacity;
        if (i == index)
            *room = (struct berth_room){slot_size, bytes};
        overflow |= __builtin_add_overflow(slot_size, bytes - bytes % page, &slot_size);
        overflow |= __builtin_add_overflow(slot_size, page, &slot_size);
    }
    if (overflow || __builtin_mul_overflow(slot_size, self->channel->desc.slots, size))
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "the input_capacity overflows");
    room->offset += self->slot.index * slot_size;
    return BERTH_OK;
}

/* An input that the caller writes. The ring has room for tensors, and for frames that become one
 * picture of float32. The rest, and all of a GPU's, lie in a side ring, which is a shared memory.
 */
static berth_status put_in_room(berth_client *self, size_t index, berth_wire_input *header,
                                berth_device *gpu, void **data) {
    berth_known_input *known = &self->inputs[index];
    struct berth_room room = self->layout.of[index];
    bool is_plain =
        !header->format || (self->model->tensors[index].type == BERTH_F32 && !header->crop_count &&
                            header->scale == 0 && !header->zero_point);
    if (!gpu && is_plain) {
        BERTH_TRY(put_input(self, index, header, NULL));
        known->room_memory = berth_client_memory(self);
        *data = (char *)self->slot.frame + room.offset;
        return BERTH_OK;
    }
    berth_memory **ring = &self->side_rings[gpu != NULL];
    size_t size = 0;
    BERTH_TRY(lay_out_side_ring(self, index, &room, &size));
    if (!*ring)
        BERTH_TRY(berth_memory_create(gpu, size, ring));
    size_t start = room.offset;
    const char *name = self->model->tensors[index].name;
    BERTH_TRY(berth_room_check(room, name, header->offset, "input_capacity"));
    header->offset += start;
    BERTH_TRY(put_input(self, index, header, *ring));
    known->size -= start;
    if (known->size > room.size)
        known->request = 0;
    BERTH_TRY(berth_room_check(room, name, known->size, "input_capacity"));
    known->room_memory = *ring;
    *data = (char *)berth_memory_data(*ring) + start;
    return BERTH_OK;
}

static berth_status describe_tensor(berth_client *client, size_t input, const int64_t *dims,
                                    size_t rank, berth_wire_input *header) {
    BERTH_TRY(begin_input(client, input));
    berth_tensor_info tensor = client->model->tensors[input];
    if (dims)
        BERTH_TRY(berth_shape_apply(&client->model->tensors[input], dims, rank, &tensor));
    else if (berth_shape_bytes(&tensor) == SIZE_MAX)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "\"%s\" has the shape %s, so it needs one given",
                          tensor.name, berth_shape_print(&tensor).text);
    *header = (berth_wire_input){.shape = berth_wire_shape_of(&tensor)};
    return BERTH_OK;
}

static berth_status describe_frame(const berth_image_desc *image, const berth_frame_desc *desc,
                                   int32_t type, berth_wire_input *header) {
    BERTH_TRY(berth_desc_check(image, sizeof *image));
    *header = (berth_wire_input){.format = (uint16_t)image->format,
                                 .width = image->width,
                                 .height = image->height,
                                 .offset = image->offset};
    if (image->format == 0 || image->format != header->format ||
        (image->depth | image->layers | image->levels) > 1 ||
        image->layout_count > BERTH_COUNT_OF(header->layouts))
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "a frame has a format, two dimensions and one level");
    for (; image->layouts && header->layout_count < image->layout_count; header->layout_count++)
        header->layouts[header->layout_count] = image->layouts[header->layout_count];
    if (desc) {
        berth_frame_desc whole;
        /* Whether there may be a scale depends on the type, which is the model's. */
        berth_frame_desc typed;
        if (desc->struct_size >= sizeof typed && berth_frame_has_type(type)) {
            BERTH_TRY(berth_desc_check(desc, sizeof typed));
            typed = *desc;
            typed.struct_size = sizeof typed;
            typed.type = type;
            desc = &typed;
        }
        BERTH_TRY(berth_frame_desc_read(desc, &whole));
        memcpy(header->desc, &whole, sizeof header->desc);
        header->siting = whole.siting;
        header->scale = whole.scale;
        header->zero_point = whole.zero_point;
    }
    return BERTH_OK;
}

berth_status berth_client_tensor(berth_client *client, size_t input, const int64_t *dims,
                                 size_t rank, void **data) {
    BERTH_REQUIRE(data);
    *data = NULL;
    berth_wire_input header;
    BERTH_TRY(describe_tensor(client, input, dims, rank, &header));
    return put_in_room(client, input, &header, client->gpu, data);
}

berth_status berth_client_frame(berth_client *client, size_t input, const berth_image_desc *image,
                                const berth_frame_desc *desc, void **data, size_t *size) {
    BERTH_REQUIRE(data);
    *data = NULL;
    berth_wire_input header;
    BERTH_TRY(begin_input(client, input));
    BERTH_TRY(describe_frame(image, desc, client->model->tensors[input].type, &header));
    BERTH_TRY(put_in_room(client, input, &header, client->gpu, data));
    if (size)
        *size = client->inputs[input].size;
    return BERTH_OK;
}

/* Memory of a GPU that cannot be shared is an error, when it comes to that. */
static bool needs_copy(berth_client *self, const berth_memory *memory) {
    return !berth_serve_gpu_of(memory) && !find_shared(self, memory) &&
           !berth_memory_can_be_shared(memory);
}

berth_status berth_client_tensor_at(berth_client *client, size_t input, const int64_t *dims,
                                    size_t rank, berth_memory *memory, size_t offset) {
    BERTH_REQUIRE(memory);
    berth_wire_input header;
    BERTH_TRY(describe_tensor(client, input, dims, rank, &header));
    if (!needs_copy(client, memory)) {
        header.offset = offset;
        return put_input(client, input, &header, memory);
    }
    void *from = NULL;
    void *to = NULL;
    berth_tensor_info tensor;
    BERTH_TRY(berth_shape_apply(&client->model->tensors[input], header.shape.dims,
                                (size_t)header.shape.rank, &tensor));
    BERTH_TRY(berth_memory_map(memory, offset, tensor.size, &from));
    BERTH_TRY(put_in_room(client, input, &header, NULL, &to));
    memcpy(to, from, tensor.size);
    return BERTH_OK;
}

/* With no padding. */
static void copy_planes(const berth_plane *planes, size_t count, char *to) {
    for (const berth_plane *plane = planes; plane < planes + count; plane++) {
        size_t row_size = (size_t)plane->width * plane->channels * plane->sample_size;
        for (size_t y = 0; y < plane->height; y++, to += row_size)
            memcpy(to, (const char *)plane->data + y * plane->row_pitch, row_size);
    }
}

static berth_status put_image(berth_client *client, size_t input, const berth_image *image,
                              const berth_frame_desc *desc, size_t crop_count) {
    BERTH_REQUIRE(image);
    BERTH_TRY(begin_input(client, input));
    berth_plane planes[3];
    berth_plane_layout layouts[3];
    size_t count = 0;
    for (; count < BERTH_COUNT_OF(planes); count++) {
        planes[count].struct_size = sizeof *planes;
        if (berth_image_plane(image, 0, (uint32_t)count, &planes[count]) != BERTH_OK)
            break;
        layouts[count] = (berth_plane_layout){planes[count].offset, planes[count].row_pitch, 0};
    }
    if (count == 0 || planes->slices != 1 || berth_image_tiles(image))
        return BERTH_FAIL(BERTH_UNSUPPORTED, "a frame has two dimensions, and lies row by row");
    berth_memory *memory = berth_image_memory(image);
    bool copied = needs_copy(client, memory);
    berth_image_desc whole = {
        sizeof whole,   berth_image_format(image),          planes->width,
        planes->height, .layouts = copied ? NULL : layouts, .layout_count = copied ? 0 : count};
    berth_wire_input header;
    BERTH_TRY(describe_frame(&whole, desc, client->model->tensors[input].type, &header));
    header.crop_count = (uint32_t)crop_count;
    if (!copied)
        return put_input(client, input, &header, memory);
    void *room = NULL;
    BERTH_TRY(put_in_room(client, input, &header, NULL, &room));
    copy_planes(planes, count, room);
    return BERTH_OK;
}

berth_status berth_client_image(berth_client *client, size_t input, const berth_image *image,
                                const berth_frame_desc *desc) {
    return put_image(client, input, image, desc, 0);
}

berth_status berth_client_crops(berth_client *client, size_t input, const berth_image *image,
                                const berth_frame_desc *desc, const berth_rectangle *crops,
                                size_t count) {
    if (!crops || count < 1 || count > BERTH_SERVE_MAX_CROPS)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "a request has from 1 to %d crops",
                          BERTH_SERVE_MAX_CROPS);
    BERTH_TRY(put_image(client, input, image, desc, count));
    memcpy((char *)client->slot.frame + client->layout.of[input].offset, crops,
           count * sizeof *crops);
    return BERTH_OK;
}

berth_status berth_client_locate(const berth_client *client, size_t input,
                                 const berth_rectangle *crop, berth_frame_placement *placement) {
    if (!berth_client_input(client, input) || !client->inputs[input].header.format)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "that input was not last given as a frame");
    const berth_known_input *known = &client->inputs[input];
    berth_frame_desc desc = known->desc;
    desc.crop = crop ? *crop : desc.crop;
    return berth_frame_locate(known->header.width, known->header.height, &desc, placement);
}

berth_memory *berth_client_input_memory(const berth_client *client, size_t input) {
    return berth_client_input(client, input) ? client->inputs[input].room_memory : NULL;
}

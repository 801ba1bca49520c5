#include "frame.h"

#include "base/status.h"

enum { MAX_PLANES = 3 };

static const berth_format formats[] = {
    [GST_VIDEO_FORMAT_NV12] = BERTH_FORMAT_NV12,
    [GST_VIDEO_FORMAT_I420] = BERTH_FORMAT_I420,
    [GST_VIDEO_FORMAT_YV12] = BERTH_FORMAT_I420,
    [GST_VIDEO_FORMAT_YUY2] = BERTH_FORMAT_YUYV,
    [GST_VIDEO_FORMAT_RGB] = BERTH_FORMAT_RGB8,
    [GST_VIDEO_FORMAT_BGR] = BERTH_FORMAT_BGR8,
    [GST_VIDEO_FORMAT_RGBA] = BERTH_FORMAT_RGBA8,
    [GST_VIDEO_FORMAT_BGRA] = BERTH_FORMAT_BGRA8,
    [GST_VIDEO_FORMAT_RGBx] = BERTH_FORMAT_RGBA8,
    [GST_VIDEO_FORMAT_BGRx] = BERTH_FORMAT_BGRA8,
    [GST_VIDEO_FORMAT_GRAY8] = BERTH_FORMAT_R8,
    [GST_VIDEO_FORMAT_NV21] = BERTH_FORMAT_NV21,
    [GST_VIDEO_FORMAT_UYVY] = BERTH_FORMAT_UYVY,
    [GST_VIDEO_FORMAT_P010_10LE] = BERTH_FORMAT_P010,
    [GST_VIDEO_FORMAT_I420_10LE] = BERTH_FORMAT_I010,
    [GST_VIDEO_FORMAT_Y42B] = BERTH_FORMAT_I422,
    [GST_VIDEO_FORMAT_Y444] = BERTH_FORMAT_I444,
};

typedef struct mapped_plane {
    GstMapInfo map;
    bool through_meta;
    guint8 *data;
    gint stride;
    gsize size; /* from its first sample to its last */
} mapped_plane;

typedef struct mapped_frame {
    GstBuffer *buffer;
    const GstVideoFormatInfo *format;
    GstVideoMeta *meta;
    guint width, height;
    guint mapped;
    mapped_plane planes[MAX_PLANES];
} mapped_frame;

static berth_color_matrix matrix_of(GstVideoColorMatrix matrix) {
    return matrix == GST_VIDEO_COLOR_MATRIX_BT601    ? BERTH_MATRIX_BT601
           : matrix == GST_VIDEO_COLOR_MATRIX_BT709  ? BERTH_MATRIX_BT709
           : matrix == GST_VIDEO_COLOR_MATRIX_BT2020 ? BERTH_MATRIX_BT2020
                                                     : BERTH_MATRIX_BY_SIZE;
}

berth_status berth_gst_frame_read_caps(const GstCaps *caps, GstVideoInfo *video) {
    if (!gst_video_info_from_caps(video, caps))
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "the caps do not describe a video frame");
    /* Where the caps have no colorimetry, that call drops their site for a guess by the height. */
    const gchar *site = gst_structure_get_string(gst_caps_get_structure(caps, 0), "chroma-site");
    video->chroma_site =
        site ? gst_video_chroma_site_from_string(site) : GST_VIDEO_CHROMA_SITE_UNKNOWN;
    GstVideoColorMatrix matrix = video->colorimetry.matrix;
    if (!GST_VIDEO_INFO_IS_YUV(video) || matrix == GST_VIDEO_COLOR_MATRIX_UNKNOWN ||
        matrix_of(matrix) != BERTH_MATRIX_BY_SIZE)
        return BERTH_OK;
    g_autofree gchar *name = gst_video_colorimetry_to_string(&video->colorimetry);
    return BERTH_FAIL(BERTH_UNSUPPORTED,
                      "the matrix of colorimetry %s is not BT.601, BT.709 or BT.2020: put "
                      "`videoconvert ! video/x-raw,format=RGBx` before the element",
                      name);
}

static berth_chroma_siting siting_of(GstVideoChromaSite site) {
    bool left = site == GST_VIDEO_CHROMA_SITE_UNKNOWN || site & GST_VIDEO_CHROMA_SITE_H_COSITED;
    if (site & GST_VIDEO_CHROMA_SITE_V_COSITED)
        return left ? BERTH_SITING_TOP_LEFT : BERTH_SITING_TOP;
    return left ? BERTH_SITING_LEFT : BERTH_SITING_CENTER;
}

static void describe_colors(const GstVideoInfo *video, berth_frame_desc *desc) {
    const GstVideoColorimetry *colors = &video->colorimetry;
    desc->matrix = matrix_of(colors->matrix);
    desc->range =
        colors->range == GST_VIDEO_COLOR_RANGE_0_255 ? BERTH_RANGE_FULL : BERTH_RANGE_LIMITED;
    desc->siting = siting_of(video->chroma_site);
    if (GST_VIDEO_INFO_IS_YUV(video) || colors->range != GST_VIDEO_COLOR_RANGE_16_235)
        return;
    /* The conversion takes RGB and grey as full range, so the normalisation stretches them. */
    for (int c = 0; c < 3; c++) {
        desc->mean[c] = (16 + 219 * desc->mean[c]) / 255;
        desc->pad[c] = (16 + 219 * desc->pad[c]) / 255;
        desc->std[c] *= 219.0F / 255;
    }
}

berth_rectangle berth_gst_frame_visible(const GstVideoInfo *video, GstBuffer *buffer) {
    const GstVideoCropMeta *crop = gst_buffer_get_video_crop_meta(buffer);
    return crop ? (berth_rectangle){(int32_t)crop->x, (int32_t)crop->y, crop->width, crop->height}
                : (berth_rectangle){0, 0, (uint32_t)video->width, (uint32_t)video->height};
}

static berth_status measure_plane(const mapped_frame *frame, guint index, mapped_plane *plane) {
    gint components[GST_VIDEO_MAX_COMPONENTS];
    gst_video_format_info_component(frame->format, (gint)index, components);
    gint first = components[0];
    gsize rows = GST_VIDEO_FORMAT_INFO_SCALE_HEIGHT(frame->format, first, frame->height);
    gsize row = (gsize)GST_VIDEO_FORMAT_INFO_SCALE_WIDTH(frame->format, first, frame->width) *
                GST_VIDEO_FORMAT_INFO_PSTRIDE(frame->format, first);
    if (plane->stride < 0 || (gsize)plane->stride < row)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "its stride is %d, but a row has %zu bytes",
                          plane->stride, row);
    plane->size = (rows - 1) * (gsize)plane->stride + row;
    return BERTH_OK;
}

/* A video meta may have its own way to map a plane, which then need not say how much it mapped. The
 * usual way maps only the memory that the plane begins in. */
static bool map_through_meta(const mapped_frame *frame, guint index, mapped_plane *plane) {
    mapped_plane tried = {.through_meta = true};
    if (!frame->meta || !gst_video_meta_map(frame->meta, index, &tried.map, (gpointer *)&tried.data,
                                            &tried.stride, GST_MAP_READ))
        return false;
    if (measure_plane(frame, index, &tried) == BERTH_OK &&
        (!tried.map.data || (gsize)(tried.data - tried.map.data) + tried.size <= tried.map.size)) {
        *plane = tried;
        return true;
    }
    gst_video_meta_unmap(frame->meta, index, &tried.map);
    return false;
}

/* Plane by plane, since mapping a whole buffer would copy its memories into one. */
static berth_status map_plane(mapped_frame *frame, const GstVideoInfo *video, guint index) {
    mapped_plane *plane = &frame->planes[index];
    if (map_through_meta(frame, index, plane))
        return BERTH_OK;
    gsize offset = (frame->meta ? frame->meta->offset : video->offset)[index];
    plane->stride = (frame->meta ? frame->meta->stride : video->stride)[index];
    BERTH_TRY(measure_plane(frame, index, plane));
    gsize size = gst_buffer_get_size(frame->buffer);
    guint first = 0;
    guint count = 0;
    gsize skip = 0;
    if (offset > size || plane->size > size - offset ||
        !gst_buffer_find_memory(frame->buffer, offset, plane->size, &first, &count, &skip))
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "its %zu bytes at offset %zu leave the buffer of %zu bytes", plane->size,
                          offset, size);
    if (!gst_buffer_map_range(frame->buffer, first, (gint)count, &plane->map, GST_MAP_READ))
        return BERTH_FAIL(BERTH_UNSUPPORTED, "its memory cannot be mapped");
    plane->data = plane->map.data + skip;
    return BERTH_OK;
}

static berth_status map_frame(const GstVideoInfo *video, GstBuffer *buffer, mapped_frame *frame) {
    GstVideoMeta *meta = gst_buffer_get_video_meta(buffer);
    *frame = (mapped_frame){.buffer = buffer,
                            .format = video->finfo,
                            .meta = meta,
                            .width = meta ? meta->width : (guint)video->width,
                            .height = meta ? meta->height : (guint)video->height};
    if (meta && meta->format != video->finfo->format)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT,
                          "its video meta has another format than the %s "
                          "of the caps",
                          video->finfo->name);
    if (MIN(frame->width, frame->height) < 1 ||
        MAX(frame->width, frame->height) > BERTH_FRAME_MAX_SIDE)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "it is %ux%u, but each side must be from 1 to %d",
                          frame->width, frame->height, BERTH_FRAME_MAX_SIDE);
    /* The last pixel of an odd row has a whole pair's room. */
    if (video->finfo->format == GST_VIDEO_FORMAT_YUY2 ||
        video->finfo->format == GST_VIDEO_FORMAT_UYVY)
        frame->width = GST_ROUND_UP_2(frame->width);
    for (; frame->mapped < video->finfo->n_planes; frame->mapped++)
        BERTH_TRY(
            BERTH_IN_CONTEXT(map_plane(frame, video, frame->mapped), "plane %u", frame->mapped));
    return BERTH_OK;
}

static void unmap_frame(mapped_frame *frame) {
    while (frame->mapped--) {
        mapped_plane *plane = &frame->planes[frame->mapped];
        if (plane->through_meta)
            gst_video_meta_unmap(frame->meta, frame->mapped, &plane->map);
        else
            gst_buffer_unmap(frame->buffer, &plane->map);
    }
}

static berth_status convert(const mapped_frame *frame, const berth_frame_desc *desc,
                            berth_memory *tensor) {
    uintptr_t start = UINTPTR_MAX;
    uintptr_t end = 0;
    for (guint i = 0; i < frame->mapped; i++) {
        start = MIN(start, (uintptr_t)frame->planes[i].data);
        end = MAX(end, (uintptr_t)frame->planes[i].data + frame->planes[i].size);
    }
    berth_plane_layout layouts[MAX_PLANES] = {0};
    for (guint i = 0; i < frame->mapped; i++) {
        /* YV12 is I420 with its last two planes exchanged. */
        const mapped_plane *plane = &frame->planes[frame->format->plane[i]];
        layouts[i].offset = (uintptr_t)plane->data - start;
        layouts[i].row_pitch = (size_t)plane->stride;
    }
    /* It spans the gaps between the planes, each of which has been checked against its mapping. */
    berth_memory_desc span = {sizeof span, BERTH_MEMORY_HOST_POINTER,
                              BERTH_MEMORY_READ_ONLY | BERTH_MEMORY_UNCHECKED,
                              .pointer = (void *)start, .size = end - start};
    berth_memory *planes = NULL;
    BERTH_TRY(berth_memory_import(NULL, &span, &planes));
    berth_image_desc layout = {.struct_size = sizeof layout,
                               .format = formats[frame->format->format],
                               .width = frame->width,
                               .height = frame->height,
                               .layouts = layouts,
                               .layout_count = frame->mapped};
    berth_image *image = NULL;
    berth_status status = berth_image_map(planes, &layout, &image);
    berth_memory_release(planes);
    if (status == BERTH_OK)
        status = berth_frame_to_tensor(image, desc, tensor, 0, NULL);
    berth_image_release(image);
    return status;
}

/* Padding would show what a crop meta hides, so here a crop must lie inside. */
static berth_status check_inside(const char *what, berth_rectangle part, guint width,
                                 guint height) {
    if (part.x < 0 || part.y < 0 || part.x + (gint64)part.width > width ||
        part.y + (gint64)part.height > height)
        return BERTH_FAIL(BERTH_INVALID_ARGUMENT, "%s of %ux%u at %d,%d leaves the frame of %ux%u",
                          what, part.width, part.height, part.x, part.y, width, height);
    return BERTH_OK;
}

berth_status berth_gst_frame_convert(const GstVideoInfo *video, GstBuffer *buffer,
                                     const berth_frame_desc *desc, berth_memory *tensor) {
    berth_rectangle visible = berth_gst_frame_visible(video, buffer);
    BERTH_TRY(check_inside("the crop", desc->crop, visible.width, visible.height));
    mapped_frame frame;
    berth_status status = map_frame(video, buffer, &frame);
    if (status == BERTH_OK)
        status = check_inside("its crop meta", visible, frame.width, frame.height);
    if (status == BERTH_OK) {
        berth_frame_desc whole = *desc;
        whole.crop.x += visible.x;
        whole.crop.y += visible.y;
        describe_colors(video, &whole);
        status = convert(&frame, &whole, tensor);
    }
    unmap_frame(&frame);
    return status;
}

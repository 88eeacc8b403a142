/* Moves bytes between the channel and a call's pipes or a tunnel's socket, within credit. */
#include "guest.h"

struct stream *streams;
int highest_fd = 64; /* covers what we may have inherited */

int tracked(int fd) {
    if (fd > highest_fd) highest_fd = fd;
    return fd;
}

void close_fd(int *fd) {
    if (*fd >= 0) close(*fd);
    *fd = -1;
}

struct stream *stream_add(uint32_t id, int kind) {
    struct stream *stream = resize(NULL, sizeof *stream);
    *stream = (struct stream){
        .next = streams, .id = id, .kind = kind, .input = -1, .output = {-1, -1}, .status = -1,
        .slave = -1, .credit = OUTPUT_WINDOW, .owed = {SIZE_MAX, SIZE_MAX},
    };
    return streams = stream;
}

void stream_remove(struct stream *stream) {
    struct stream **link = &streams;
    while (*link != stream) link = &(*link)->next;
    *link = stream->next;
    close_fd(&stream->input);
    close_fd(&stream->output[0]);
    close_fd(&stream->output[1]);
    close_fd(&stream->status);
    close_fd(&stream->slave);
    free(stream->pending);
    free(stream);
}

/* Gives how much is done with. Input that nobody will read counts as taken. */
static size_t offer(struct stream *stream, const uint8_t *data, size_t size) {
    ssize_t taken = stream->input < 0 ? (ssize_t)size : write(stream->input, data, size);
    if (taken < 0 && (errno == EAGAIN || errno == EINTR)) return 0;
    if (taken < 0) {
        if (stream->kind == TUNNEL) tunnel_write_failed(stream, errno);
        close_fd(&stream->input);
        taken = (ssize_t)size;
    }
    if (taken) SEND(stream->id, TAKEN, (uint32_t)taken);
    return (size_t)taken;
}

void stream_give_input(struct stream *stream, const uint8_t *data, size_t size) {
    if (stream->pending_size + size > INPUT_WINDOW) die("input past the window");
    size_t taken = stream->pending_size ? 0 : offer(stream, data, size);
    if (taken == size) return;
    stream->pending = resize(stream->pending, stream->pending_size + size - taken);
    memcpy(stream->pending + stream->pending_size, data + taken, size - taken);
    stream->pending_size += size - taken;
}

void stream_write(struct stream *stream) {
    if (stream->pending_size) {
        size_t taken = offer(stream, stream->pending, stream->pending_size);
        memmove(stream->pending, stream->pending + taken, stream->pending_size -= taken);
    }
    if (stream->pending_size) return;
    free(stream->pending);
    stream->pending = NULL;
    if (!stream->input_ended) return;
    if (stream->kind == TUNNEL && stream->input >= 0) tunnel_end_input(stream);
    close_fd(&stream->input);
}

void stream_read(struct stream *stream, int which) {
    size_t *owed = &stream->owed[which], limit = stream->credit < *owed ? stream->credit : *owed;
    if (!limit) return;
    ssize_t got = channel_send_from(stream->id, STDOUT + which, stream->output[which], limit);
    if (got > 0) {
        stream->credit -= (size_t)got;
        if (*owed != SIZE_MAX) *owed -= (size_t)got;
    } else if (!got || (errno != EAGAIN && errno != EINTR)) {
        /* A terminal ends with EIO. */
        if (stream->kind == TUNNEL) tunnel_output_ended(stream, got ? errno : 0);
        close_fd(&stream->output[which]);
    }
}

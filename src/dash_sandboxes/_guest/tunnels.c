/* Connections between the host and loopback ports here, opened by either side.
 * For one that we accept we name an endpoint's index; only the host has addresses. */
#include "guest.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/resource.h>
#include <sys/socket.h>

static uint32_t open_tunnels, tunnels_made;

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static union address loopback(int family, uint16_t port) {
    union address address;
    memset(&address, 0, sizeof address);
    address.any.sa_family = (sa_family_t)family;
    address.v4.sin_port = htons(port); /* both kinds keep it in the same place */
    if (family == AF_INET) address.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    else address.v6.sin6_addr = in6addr_loopback;
    return address;
}

/* On until the host's input has ended: what broke off must not look complete, even if we are killed. */
static void reset_on_close(int fd, bool on) {
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){on, 0}, sizeof(struct linger));
}

/* Gives a second descriptor, so that each direction can be closed by itself. */
static int prepare(int fd) {
    if (fd < 0) return -1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    reset_on_close(fd, true);
    return tracked(dup(fd));
}

void tunnel_listen(uint32_t id, uint32_t endpoint, uint32_t port) {
    union address address = loopback(AF_INET, (uint16_t)port);
    int fd = tracked(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
        bind(fd, &address.any, sizeof address) || listen(fd, 4096)) {
        SEND(id, FAILED, STAGE_SOCKET, errno);
        close_fd(&fd);
        return;
    }
    struct stream *listener = stream_add(0, LISTENER);
    listener->output[0] = fd;
    listener->endpoint = endpoint;
    SEND(id, EXITED, 0, false);
}

/* Further clients wait in the backlog, so one sandbox cannot use up the host's descriptors. */
bool tunnels_have_room(void) { return open_tunnels < MAX_TUNNELS; }

void tunnel_accept(const struct stream *listener) {
    if (!tunnels_have_room()) return;
    int fd = tracked(accept4(listener->output[0], NULL, NULL, SOCK_NONBLOCK));
    int twin = prepare(fd);
    if (twin < 0) {
        if (errno == EMFILE) usleep(10000); /* the listener stays ready: do not spin */
        close_fd(&fd);
        return;
    }
    struct stream *tunnel = stream_add(TUNNEL_BIT | ++tunnels_made % FORWARD_BIT, TUNNEL);
    tunnel->output[0] = fd;
    tunnel->input = twin;
    open_tunnels++;
    SEND(tunnel->id, ACCEPTED, listener->endpoint);
}

/* The last quarter is kept for calls, which would fail as if their commands had. */
static bool is_kept_for_calls(int fd) {
    struct rlimit files;
    return !getrlimit(RLIMIT_NOFILE, &files) && (rlim_t)fd >= files.rlim_cur / 4 * 3;
}

/* Gives an errno, or 0 if it is under way. */
static int start_connecting(struct stream *tunnel, int family) {
    union address address = loopback(family, tunnel->port);
    tunnel->connecting = family;
    tunnel->output[0] = tracked(socket(family, SOCK_STREAM | SOCK_NONBLOCK, 0));
    if ((tunnel->input = prepare(tunnel->output[0])) < 0) return errno;
    if (is_kept_for_calls(tunnel->input)) return EMFILE;
    return connect(tunnel->input, &address.any, sizeof address) && errno != EINPROGRESS ? errno : 0;
}

/* A server on "localhost" may have only ::1. A tunnel that has failed stays until the host's CLOSE. */
static void connecting_failed(struct stream *tunnel, int error) {
    bool has_other_way = tunnel->connecting == AF_INET && error != EMFILE;
    tunnel->connecting = 0;
    close_fd(&tunnel->input);
    close_fd(&tunnel->output[0]);
    if (!has_other_way) SEND(tunnel->id, FAILED, STAGE_SOCKET, error);
    else if ((error = start_connecting(tunnel, AF_INET6))) connecting_failed(tunnel, error);
}

void tunnel_connect(uint32_t id, uint32_t port) {
    struct stream *tunnel = stream_add(id, TUNNEL);
    tunnel->is_forwarded = true;
    tunnel->port = (uint16_t)port;
    int error = start_connecting(tunnel, AF_INET);
    if (error) connecting_failed(tunnel, error);
}

/* Where nothing listens, a socket that is given that very port as its own connects to itself. */
static bool has_met_itself(const struct stream *tunnel) {
    union address own;
    return !getsockname(tunnel->output[0], &own.any, &(socklen_t){sizeof own}) &&
           ntohs(own.v4.sin_port) == tunnel->port;
}

void tunnel_finish_connecting(struct stream *tunnel) {
    int error = 0;
    getsockopt(tunnel->output[0], SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    if (!error && has_met_itself(tunnel)) error = ECONNREFUSED;
    /* These come from a server that has accepted, and may have answered, before it hung up. */
    if (error && error != ECONNRESET && error != EPIPE) {
        connecting_failed(tunnel, error);
        return;
    }
    tunnel->connecting = 0;
    tunnel->write_error = error;
    channel_send(tunnel->id, CONNECTED, 0, NULL);
}

void tunnel_end_input(const struct stream *tunnel) {
    reset_on_close(tunnel->input, false);
    shutdown(tunnel->input, SHUT_WR);
}

/* A server may answer and close without reading it all; its answer must still arrive. */
void tunnel_write_failed(struct stream *tunnel, int error) {
    if (tunnel->is_forwarded && tunnel->output[0] >= 0) tunnel->write_error = error;
    else SEND(tunnel->id, FAILED, STAGE_SOCKET, error);
}

void tunnel_output_ended(const struct stream *tunnel, int error) {
    if (!error) error = tunnel->write_error;
    if (error) SEND(tunnel->id, FAILED, STAGE_SOCKET, error);
    else channel_send(tunnel->id, END_OUTPUT, 0, NULL);
}

void tunnel_close(struct stream *tunnel) {
    if (!tunnel->is_forwarded) open_tunnels--;
    stream_remove(tunnel);
}

/* Preloaded, it grants as small a receive buffer as a low net.core.rmem_max would. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sys/socket.h>

int setsockopt(int socket, int level, int name, const void *value, socklen_t length) {
  static const int most = 16384;
  int (*real)(int, int, int, const void *, socklen_t) = dlsym(RTLD_NEXT, "setsockopt");
  return real(socket, level, name, level == SOL_SOCKET && name == SO_RCVBUF ? &most : value, length);
}

/* Linked into the static binary. Left alone, glibc loads the modules that the host names in
 * nsswitch.conf, and they bring the host's own, different glibc into the process, which can crash it.
 * `files` and `dns` are built in since glibc 2.34. */
#include <nss.h>

#if !__GLIBC_PREREQ(2, 34)
#error "a static binary needs glibc 2.34 or later to resolve names"
#endif

__attribute__((constructor)) static void use_built_in_modules(void) {
    __nss_configure_lookup("hosts", "files dns");
    __nss_configure_lookup("passwd", "files");
}

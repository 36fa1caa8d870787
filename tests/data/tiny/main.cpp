#include <cstdio>
#include <cstdlib>
#include <filesystem>

extern "C" int tiny_devices();
extern "C" void tiny_compute();

int main(int argc, char **argv) {
#ifdef TINY_LOUD
    std::puts("greeting=HELLO");
#else
    std::puts("greeting=hello");
#endif
    std::printf("devices=%d\n", tiny_devices());
    if (std::getenv("TINY_COMPUTE")) tiny_compute();
    std::printf("self=%s\n", std::filesystem::read_symlink("/proc/self/exe").c_str());
    for (int i = 1; i < argc; i++) {
        const char *value = std::getenv(argv[i]);
        std::printf("%s=%s\n", argv[i], value ? value : "(unset)");
    }
}

// SPDX-License-Identifier: BSD-3-Clause
#include "app/sim/launcher/command.h"

#include <fmt/core.h>
#include <link.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <cstring>
#include <filesystem>

#include "app/sim/state/state.h"

namespace strider::sim {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLibrary = "libstrider-sim.so";
constexpr int kCannotExecute = 126;
constexpr int kNotFound = 127;
constexpr int kSignalled = 128;

fs::path find_library() {
    const fs::path here = fs::read_symlink("/proc/self/exe").parent_path();
    const fs::path installed = (here / STRIDER_LIBDIR_FROM_BINDIR).lexically_normal();
    for (const fs::path& folder : {here, installed}) {
        if (exists(folder / kLibrary)) return folder / kLibrary;
    }
    throw std::runtime_error(
        fmt::format("{} is in neither {} nor {}", kLibrary, here.native(), installed.native()));
}

// AddressSanitizer insists on being first, so a launcher built with it passes its own copy on.
std::string sanitizer_runtime() {
    std::string path;
    dl_iterate_phdr(
        [](dl_phdr_info* library, size_t, void* found) {
            if (strstr(library->dlpi_name, "/libasan.so") == nullptr) return 0;
            *static_cast<std::string*>(found) = library->dlpi_name;
            return 1;
        },
        &path);
    return path;
}

void set_environment(const std::string& folder) {
    // Through a link, since LD_PRELOAD cannot hold a path with a space.
    const std::string library = folder + "/" + kLibrary;
    fs::create_symlink(find_library(), library);
    const char* existing = getenv("LD_PRELOAD");
    std::string preload =
        fmt::format("{}:{}:{}", sanitizer_runtime(), existing ? existing : "", library);
    preload.erase(0, preload.find_first_not_of(':'));
    setenv("LD_PRELOAD", preload.c_str(), 1);
    setenv(kFolderVariable, folder.c_str(), 1);
    setenv("SYSFS_PATH", (folder + "/sys").c_str(), 1);
    setenv("SYSFS_PCI_DEVICES", (folder + "/sys/bus/pci/devices").c_str(), 1);
}

}  // namespace

ChildProcess::ChildProcess() {
    sigemptyset(&awaited_);
    for (const int signal :
         {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM}) {
        sigaddset(&awaited_, signal);
    }
    signal(SIGCHLD, SIG_DFL);
    sigset_t blocked = awaited_;
    sigaddset(&blocked, SIGPIPE);
    sigprocmask(SIG_BLOCK, &blocked, &original_mask_);
}

int ChildProcess::run(char** arguments, const std::string& folder) const {
    set_environment(folder);
    const pid_t child = fork();
    if (child < 0) throw_errno("cannot fork");
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        sigprocmask(SIG_SETMASK, &original_mask_, nullptr);
        execvp(arguments[0], arguments);
        const int cause = errno;
        dprintf(STDERR_FILENO, "strider-sim: cannot run '%s': %s\n", arguments[0], strerror(cause));
        _exit(cause == ENOENT ? kNotFound : kCannotExecute);
    }
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        siginfo_t received{};
        if (sigwaitinfo(&awaited_, &received) < 0 || received.si_signo == SIGCHLD) continue;
        // The terminal sends what is typed to the whole process group, the command included.
        const bool typed = received.si_code == SI_KERNEL &&
                           (received.si_signo == SIGINT || received.si_signo == SIGQUIT);
        if (!typed) kill(child, received.si_signo);
    }
    return WIFSIGNALED(status) ? kSignalled + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace strider::sim

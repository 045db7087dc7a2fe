# SPDX-License-Identifier: BSD-3-Clause
# Every build compiles the entry point, so that it cannot rot. Only Clang can link it.
fuzzer_deps = [driver_internals_dep, support_dep]
fuzzer_lib = static_library(
    'fuzzer', 'fuzzer.cpp',
    dependencies: fuzzer_deps,
    override_options: test_options,
)
if cpp.get_id() == 'clang'
    executable(
        'fuzzer', '../unit/junk_completions_property.cpp',
        link_whole: fuzzer_lib,
        link_args: '-fsanitize=fuzzer',
        dependencies: fuzzer_deps,
        build_by_default: false,
    )
endif

#pragma once

/* Makes this process's environment one in which HIP starts, on the GPUs that a build has code for.
 *
 * `targets` names those for people, and `versions` as the kernel numbers them, both with spaces
 * between. Returns why the program will have to do without a GPU, or NULL.
 */
const char* buildkit_prepare_environment(const char* targets, const char* versions);

/* Small helpers for code that runs once, at start-up. Nothing that they return is freed. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

__attribute__((format(printf, 1, 2))) static inline char* text(const char* format, ...) {
  va_list arguments;
  char* result;
  va_start(arguments, format);
  if (vasprintf(&result, format, arguments) < 0) abort();
  va_end(arguments);
  return result;
}

static inline bool exists(const char* path) { return access(path, F_OK) == 0; }

static inline const char* variable(const char* name, const char* fallback) {
  const char* value = getenv(name);
  return value && *value ? value : fallback;
}

/* The rest of the line that starts with `name` and a space, or "". */
static inline const char* setting(const char* path, const char* name) {
  const char* value = "";
  char* line = NULL;
  size_t capacity = 0, length = strlen(name);
  FILE* file = fopen(path, "r");
  while (file && getline(&line, &capacity, file) > 0) {
    if (strncmp(line, name, length) == 0 && line[length] == ' ') {
      value = strndup(line + length + 1, strcspn(line + length + 1, "\n"));
    }
  }
  if (file) fclose(file);
  return value;
}

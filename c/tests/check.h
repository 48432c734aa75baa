/* What the C tests share. tests/e2e/c.rs builds them, and gives each a node. */

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <stdio.h>
#include <stdlib.h>
#include <tpo.h>

/* Only a failing test waits this long. */
#define PATIENCE 60000

#define COUNT(array) (sizeof(array) / sizeof *(array))

#define CHECK(condition)                                                             \
  do {                                                                               \
    if (!(condition)) {                                                              \
      fprintf(stderr, "%s:%d: %s (%s)\n", __FILE__, __LINE__, #condition, tpo_error()); \
      exit(1);                                                                       \
    }                                                                                \
  } while (0)

#define OK(call) CHECK((call) == TPO_OK)
#define FAILS(call, status, part) CHECK((call) == (status) && strstr(tpo_error(), part))

static inline bool is(tpo_str str, const char *text) {
  return str.size == strlen(text) && memcmp(str.data, text, str.size) == 0;
}

/* The next event but for a `TPO_EVENT_CAUGHT_UP` that is not wanted, which must be of this kind. */
#define NEXT(reader, kind) next_at(reader, kind, __LINE__)

static inline const tpo_event *next_at(tpo_reader *reader, tpo_event_kind kind, int line) {
  const tpo_event *event;
  tpo_status status;
  do {
    status = tpo_next(reader, PATIENCE, &event);
  } while (status == TPO_OK && event->kind == TPO_EVENT_CAUGHT_UP && kind != event->kind);
  if (status != TPO_OK || event->kind != kind) {
    fprintf(stderr, "line %d: %s, kind %d\n", line, tpo_error(), event ? (int)event->kind : -1);
    exit(1);
  }
  return event;
}

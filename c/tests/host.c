/* The library leaves its host's signals and allocator alone, and no wait outlasts its timeout. The
 * arguments are a token file and a CA file, and the stream "stopped" has no worker. */

#include "check.h"

#include <dirent.h>
#include <malloc.h>
#include <signal.h>
#include <unistd.h>

/* A line of a thread's status, such as its blocked signals. */
static unsigned long long signals(const char *thread, const char *name) {
  char line[300];
  unsigned long long mask = 0;
  snprintf(line, sizeof line, "/proc/self/task/%s/status", thread);
  FILE *status = fopen(line, "r");
  while (status && fgets(line, sizeof line, status)) {
    if (strncmp(line, name, strlen(name)) == 0) mask = strtoull(line + strlen(name), NULL, 16);
  }
  /* A thread that has just ended takes no signal. */
  if (!status) return ~0ULL;
  fclose(status);
  /* The C library keeps the two after 31 for its threads. */
  return mask & ~(3ULL << 31);
}

static void warn(void *count, const char *text) {
  if (!strstr(text, "in flight")) return;
  ++*(int *)count;
  /* As a write to a broken socket would, within a call. */
  raise(SIGPIPE);
}

static tpo_publisher *closed_at_exit;

static void close_at_exit(void) {
  if (tpo_publisher_close(closed_at_exit, 20) != TPO_TIMEOUT || tpo_error_unknown() != 1) abort();
}

int main(int argc, char **argv) {
  char own[20];
  snprintf(own, sizeof own, "%d", getpid());
  signal(SIGPIPE, SIG_DFL);
  unsigned long long blocked = signals(own, "SigBlk:"), ignored = signals(own, "SigIgn:");
  CHECK(argc == 3);

  tpo_client_options options = {.size = sizeof options, .ca_file = argv[2], .flags = TPO_TCP_ONLY};
  tpo_client *client;
  tpo_publisher *publisher;
  OK(tpo_client_open(&options, &client));
  size_t mapped = mallinfo2().hblks;
  void *volatile block = malloc(1 << 20);
  CHECK(mallinfo2().hblks == mapped + 1);
  free(block);
  FAILS(tpo_publisher_open(client, "s", NULL, PATIENCE, &publisher), TPO_DENIED, "token");
  tpo_client_free(client);

  options.token_file = argv[1];
  tpo_value payload = tpo_text("x");
  OK(tpo_client_open(&options, &client));
  OK(tpo_publisher_open(client, "s", NULL, PATIENCE, &publisher));
  OK(tpo_publish(publisher, "A", &payload, NULL, 0));
  OK(tpo_publisher_close(publisher, PATIENCE));

  CHECK(tpo_publisher_open(client, "stopped", NULL, 50, &publisher) == TPO_TIMEOUT);
  tpo_publisher_options lazy = {.size = sizeof lazy, .buffer_bytes = 4096, .flags = TPO_LAZY};
  OK(tpo_publisher_open(client, "stopped", &lazy, 0, &publisher));
  uint64_t held = 0;
  int warnings = 0;
  tpo_status status;
  while ((status = tpo_publish(publisher, "A", &payload, NULL, 20)) == TPO_OK) held++;
  CHECK(status == TPO_TIMEOUT && held > 0 && tpo_flush(publisher, 20) == TPO_TIMEOUT);
  tpo_set_log_handler(warn, &warnings);
  CHECK(tpo_publisher_close(publisher, 20) == TPO_TIMEOUT && tpo_error_unknown() == held && warnings == 1);
  tpo_set_log_handler(NULL, NULL);
  OK(tpo_publisher_open(client, "stopped", &lazy, 0, &closed_at_exit));
  OK(tpo_publish(closed_at_exit, "A", &payload, NULL, 0));
  CHECK(atexit(close_at_exit) == 0);
  tpo_publisher_options impatient = {.size = sizeof impatient, .give_up_ms = 50};
  CHECK(tpo_publisher_open(client, "stopped", &impatient, PATIENCE, &publisher) == TPO_GAVE_UP);

  CHECK(signals(own, "SigCgt:") == 0 && signals(own, "SigBlk:") == blocked && signals(own, "SigIgn:") == ignored);
  DIR *threads = opendir("/proc/self/task");
  int others = 0;
  for (struct dirent *it; (it = readdir(threads));) {
    if (it->d_name[0] == '.' || strcmp(it->d_name, own) == 0) continue;
    CHECK(signals(it->d_name, "SigBlk:") >> (SIGTERM - 1) & 1);
    others++;
  }
  CHECK(others >= 2);
  closedir(threads);
  tpo_client_free(client);
  return 0;
}

/* Bad arguments, and use after a fork. Each gives an error, and leaves its handle usable. */

#include "check.h"

#include <sys/wait.h>
#include <unistd.h>

#define NULL_IS_REFUSED(call) FAILS(call, TPO_INVALID, "is NULL")

static tpo_client *client;
static tpo_publisher *publisher;
static tpo_reader *reader;
static tpo_bus *bus;

static void every_function_refuses_null(void) {
  tpo_value value = tpo_text("x"), no_text = tpo_text(NULL), no_fields = tpo_fields(NULL, 1);
  const tpo_event *event;
  const char *text = "x", *no_filter = NULL;
  tpo_publisher *opened = publisher;
  tpo_reader *out;
  tpo_table *table;
  tpo_sender *sender;
  tpo_bus *other;
  tpo_totals totals = {.size = sizeof totals};
  const tpo_field *fields;
  uint64_t number;
  size_t index;
  bool truth;
  int fd;
  NULL_IS_REFUSED(tpo_publisher_open(NULL, "s", NULL, 0, &opened));
  CHECK(!opened);
  NULL_IS_REFUSED(tpo_client_open(NULL, NULL));
  NULL_IS_REFUSED(tpo_publisher_open(client, NULL, NULL, 0, &opened));
  NULL_IS_REFUSED(tpo_publish(NULL, "A", &value, NULL, 0));
  NULL_IS_REFUSED(tpo_publish(publisher, NULL, &value, NULL, 0));
  NULL_IS_REFUSED(tpo_publish(publisher, "A", NULL, NULL, 0));
  NULL_IS_REFUSED(tpo_publish(publisher, "A", &no_text, NULL, 0));
  NULL_IS_REFUSED(tpo_publish(publisher, "A", &no_fields, NULL, 0));
  NULL_IS_REFUSED(tpo_flush(NULL, 0));
  NULL_IS_REFUSED(tpo_publisher_totals(NULL, &totals));
  NULL_IS_REFUSED(tpo_publisher_totals(publisher, NULL));
  NULL_IS_REFUSED(tpo_publisher_watermark(NULL, "o", NULL, &number));
  NULL_IS_REFUSED(tpo_table_open(NULL, "t", &table));
  NULL_IS_REFUSED(tpo_table_column(NULL, "c", &index));
  NULL_IS_REFUSED(tpo_publish_row(publisher, NULL, &value, 1, NULL, 0));
  NULL_IS_REFUSED(tpo_publish_batch(publisher, NULL, NULL, NULL, 0));
  NULL_IS_REFUSED(tpo_subscribe(NULL, "s", NULL, 0, &out));
  NULL_IS_REFUSED(tpo_read_batches(client, NULL, NULL, NULL, 0, &out));
  NULL_IS_REFUSED(tpo_take_batch(reader, NULL, NULL));
  NULL_IS_REFUSED(tpo_next(NULL, 0, &event));
  NULL_IS_REFUSED(tpo_next(reader, 0, NULL));
  NULL_IS_REFUSED(tpo_reader_fd(NULL, &fd));
  NULL_IS_REFUSED(tpo_get_fields(NULL, &fields, &index));
  NULL_IS_REFUSED(tpo_get(reader, NULL, TPO_ANY, &value));
  NULL_IS_REFUSED(tpo_bookmark(NULL, &text));
  NULL_IS_REFUSED(tpo_commit(NULL, NULL, 0));
  NULL_IS_REFUSED(tpo_set_filters(reader, NULL, 1));
  NULL_IS_REFUSED(tpo_set_filters(reader, &no_filter, 1));
  NULL_IS_REFUSED(tpo_bus_open(NULL, NULL, 0, &other));
  NULL_IS_REFUSED(tpo_bus_publish(NULL, "A", &value, NULL, 0));
  NULL_IS_REFUSED(tpo_bus_publish_with_reply(bus, "A", &value, NULL, 0));
  NULL_IS_REFUSED(tpo_bus_flush(NULL, 0));
  NULL_IS_REFUSED(tpo_bus_subscribe(NULL, &text, 1, NULL, 0, &out));
  NULL_IS_REFUSED(tpo_bus_add_filters(NULL, &text, 1, 0));
  NULL_IS_REFUSED(tpo_bus_remove_filters(NULL, &text, 1, 0));
  NULL_IS_REFUSED(tpo_bus_request(bus, "A", NULL, 0, &out));
  NULL_IS_REFUSED(tpo_bus_reply(bus, NULL, &value, 0));
  NULL_IS_REFUSED(tpo_reply_subject(NULL, &text));
  NULL_IS_REFUSED(tpo_bus_inbox(NULL, 0, &out));
  NULL_IS_REFUSED(tpo_inbox_subject(NULL, &text));
  NULL_IS_REFUSED(tpo_sender_open(bus, NULL, NULL, 0, &sender));
  NULL_IS_REFUSED(tpo_sender_publish(NULL, "A", &value, 0, NULL));
  NULL_IS_REFUSED(tpo_sender_flush(NULL, 0));
  NULL_IS_REFUSED(tpo_sender_settle(NULL, 0));
  NULL_IS_REFUSED(tpo_sender_add_listener(NULL, "l", 0));
  NULL_IS_REFUSED(tpo_sender_remove_listener(NULL, "l", 0));
  NULL_IS_REFUSED(tpo_sender_notices(NULL, &out));
  NULL_IS_REFUSED(tpo_listener_open(NULL, "l", &text, 1, NULL, 0, &out));
  NULL_IS_REFUSED(tpo_confirm(NULL, 0));
  NULL_IS_REFUSED(tpo_group_join(bus, NULL, NULL, 0, &out));
  NULL_IS_REFUSED(tpo_group_is_active(NULL, &truth));
  NULL_IS_REFUSED(tpo_group_set_weight(NULL, 1));
  NULL_IS_REFUSED(tpo_group_monitor(NULL, "g", 0, &out));
  OK(tpo_publisher_close(NULL, 0) | tpo_reader_close(NULL, 0) | tpo_bus_close(NULL, 0) | tpo_sender_close(NULL, 0));
  tpo_client_free(NULL);
  tpo_table_free(NULL);
  tpo_reader_free(NULL);
}

static void bad_text_and_wrong_types_are_refused(void) {
  tpo_value good = tpo_text("x"), itself = tpo_list(&itself, 1);
  tpo_field field[] = {tpo_named("\xff", good), tpo_named("a", tpo_text("\xc3")), tpo_named("a", itself),
                       tpo_named("a", tpo_value_of(77, 0)), tpo_named("a", tpo_decimal(1, 300)),
                       tpo_named("a", tpo_date(INT64_MAX))};
  struct {
    tpo_value payload;
    const char *fault;
  } cases[] = {
      {tpo_text("caf\xe9"), "not UTF-8"},        {tpo_fields(field, 1), "not UTF-8"},
      {tpo_fields(field + 1, 1), "not UTF-8"},   {tpo_fields(field + 2, 1), "nested more than"},
      {tpo_fields(field + 3, 1), "no tpo_type"}, {tpo_fields(field + 4, 1), "decimal"},
      {tpo_fields(field + 5, 1), "range"},       {tpo_int(1), "and not TPO_INT"},
      {tpo_bytes("x", (size_t)-1), "cannot have a size"},
  };
  for (size_t at = 0; at < COUNT(cases); at++) {
    FAILS(tpo_publish(publisher, "A", &cases[at].payload, NULL, 0), TPO_INVALID, cases[at].fault);
    FAILS(tpo_bus_publish(bus, "A", &cases[at].payload, NULL, 0), TPO_INVALID, cases[at].fault);
  }
  FAILS(tpo_publish(publisher, "\xff", &good, NULL, 0), TPO_INVALID, "not UTF-8");
  FAILS(tpo_publish(publisher, "A.*", &good, NULL, 0), TPO_INVALID, "belong in filters");
  FAILS(tpo_get(reader, "a", TPO_ANY, &good), TPO_INVALID, "no message");
  FAILS(tpo_group_set_weight(reader, 1), TPO_INVALID, "tpo_group_join");
  FAILS(tpo_bus_add_filters(reader, NULL, 0, 0), TPO_INVALID, "tpo_bus_subscribe");
  FAILS(tpo_commit(reader, NULL, PATIENCE), TPO_INVALID, "named");
}

static void options_of_other_versions_are_read_as_far_as_they_can_be(void) {
  struct {
    tpo_publisher_options known;
    uint64_t newer;
  } options = {{.size = sizeof options}, 0};
  tpo_publisher *opened;
  OK(tpo_publisher_open(client, "s", &options.known, PATIENCE, &opened));
  OK(tpo_publisher_close(opened, PATIENCE));
  options.newer = 1;
  FAILS(tpo_publisher_open(client, "s", &options.known, PATIENCE, &opened), TPO_INVALID, "upgrade");
  options.known = (tpo_publisher_options){.size = sizeof options.known, .flags = TPO_CONFLATE};
  FAILS(tpo_publisher_open(client, "s", &options.known, PATIENCE, &opened), TPO_INVALID, "flags");
  options.known.size = offsetof(tpo_publisher_options, flags);
  OK(tpo_publisher_open(client, "s", &options.known, PATIENCE, &opened));
  tpo_totals totals = {.size = offsetof(tpo_totals, stored), .published = 7, .stored = 7};
  OK(tpo_publisher_totals(opened, &totals));
  CHECK(totals.published == 0 && totals.stored == 7);
  OK(tpo_publisher_close(opened, PATIENCE));
  options.known.size = 0;
  FAILS(tpo_publisher_open(client, "s", &options.known, PATIENCE, &opened), TPO_INVALID, "sizeof");
  FAILS(tpo_publisher_open(client, "nope", NULL, PATIENCE, &opened), TPO_UNKNOWN_STREAM, "nope");
}

static void a_child_cannot_use_or_harm_its_parents_handles(void) {
  tpo_value value = tpo_text("child");
  const tpo_event *event;
  int status;
  if (fork() == 0) {
    tpo_reader *other;
    FAILS(tpo_publish(publisher, "A", &value, NULL, 0), TPO_FORKED, "after a fork");
    CHECK(tpo_next(reader, 0, &event) == TPO_FORKED && tpo_bus_flush(bus, 0) == TPO_FORKED);
    CHECK(tpo_subscribe(client, "s", NULL, 0, &other) == TPO_FORKED);
    CHECK(tpo_publisher_close(publisher, 0) == TPO_FORKED && tpo_reader_close(reader, 0) == TPO_FORKED);
    CHECK(tpo_bus_close(bus, 0) == TPO_FORKED);
    tpo_client_free(client);
    OK(tpo_client_open(NULL, &client));
    OK(tpo_publisher_open(client, "s", NULL, PATIENCE, &publisher));
    OK(tpo_publish(publisher, "A", &value, NULL, PATIENCE));
    OK(tpo_publisher_close(publisher, PATIENCE));
    _exit(0);
  }
  CHECK(wait(&status) > 0 && status == 0);
  value = tpo_text("parent");
  OK(tpo_publish(publisher, "A", &value, NULL, PATIENCE));
  /* Nothing that was refused before has been published. */
  CHECK(is(NEXT(reader, TPO_EVENT_MESSAGE)->payload, "child"));
  CHECK(is(NEXT(reader, TPO_EVENT_MESSAGE)->payload, "parent"));
}

int main(void) {
  OK(tpo_client_open(NULL, &client));
  OK(tpo_publisher_open(client, "s", NULL, PATIENCE, &publisher));
  OK(tpo_subscribe(client, "s", NULL, PATIENCE, &reader));
  OK(tpo_bus_open(client, NULL, PATIENCE, &bus));
  every_function_refuses_null();
  bad_text_and_wrong_types_are_refused();
  options_of_other_versions_are_read_as_far_as_they_can_be();
  a_child_cannot_use_or_harm_its_parents_handles();
  OK(tpo_bus_close(bus, PATIENCE));
  OK(tpo_reader_close(reader, PATIENCE));
  OK(tpo_publisher_close(publisher, PATIENCE));
  tpo_client_free(client);
  return 0;
}

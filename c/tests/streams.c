/* Publishing to streams and reading them. The node has the streams "s" and "tick". */

#include "check.h"

#include <poll.h>

static tpo_client *client;

static tpo_publisher *open_publisher(const char *stream, const tpo_publisher_options *options) {
  tpo_publisher *publisher;
  OK(tpo_publisher_open(client, stream, options, PATIENCE, &publisher));
  return publisher;
}

static tpo_reader *subscribe(const char *stream, tpo_subscribe_options options) {
  tpo_reader *reader;
  options.size = sizeof options;
  OK(tpo_subscribe(client, stream, &options, PATIENCE, &reader));
  return reader;
}

static void publish(tpo_publisher *publisher, const char *topic, const char *text) {
  tpo_value payload = tpo_text(text);
  OK(tpo_publish(publisher, topic, &payload, NULL, PATIENCE));
}

/* Checks the first byte of each payload, up to the end of the stream. */
static void expect_range(tpo_subscribe_options options, const char *expected) {
  options.flags |= TPO_UNTIL_END;
  tpo_reader *reader = subscribe("s", options);
  const tpo_event *event;
  char got[16] = "", *end = got;
  tpo_status status;
  while ((status = tpo_next(reader, PATIENCE, &event)) == TPO_OK) {
    if (event->kind == TPO_EVENT_MESSAGE) *end++ = event->payload.data[0];
  }
  if (strcmp(got, expected) != 0) fprintf(stderr, "got %s, and not %s\n", got, expected);
  CHECK(status == TPO_END && strcmp(got, expected) == 0);
  OK(tpo_reader_close(reader, PATIENCE));
}

static void every_start_begins_where_it_says(void) {
  tpo_publisher *publisher = open_publisher("s", NULL);
  const char *topics[] = {"A", "B", "A", "B"}, *texts[] = {"1", "2", "3", "4"};
  for (int at = 0; at < 4; at++) {
    tpo_value payload = tpo_text(texts[at]);
    tpo_header header = {.origin = "o", .id = 10 + at, .time = 100 + at};
    OK(tpo_publish(publisher, topics[at], &payload, &header, PATIENCE));
    OK(tpo_flush(publisher, PATIENCE));
  }
  OK(tpo_publisher_close(publisher, PATIENCE));

  tpo_reader *named = subscribe("s", (tpo_subscribe_options){.name = "n"});
  const tpo_event *event = NEXT(named, TPO_EVENT_MESSAGE);
  CHECK(is(event->topic, "A") && is(event->origin, "o") && event->encoding == TPO_ENCODING_TEXT);
  CHECK(event->id == 10 && event->time == 100 && event->position == 1);
  OK(tpo_commit(named, NULL, PATIENCE));
  const char *bookmark;
  int64_t logged = NEXT(named, TPO_EVENT_MESSAGE)->logged;
  OK(tpo_bookmark(named, &bookmark));

  typedef tpo_subscribe_options range;
  expect_range((range){.start = TPO_START_BOOKMARK, .start_text = bookmark}, "34");
  expect_range((range){.start = TPO_START_EARLIEST, .flags = TPO_NO_FILES}, "1234");
  expect_range((range){.start = TPO_START_LATEST}, "");
  expect_range((range){.start = TPO_START_POSITION, .start_number = 2, .until_position = 3}, "23");
  expect_range((range){.start = TPO_START_TIME, .start_number = logged}, "234");
  expect_range((range){.start = TPO_START_EARLIEST, .until_time = logged}, "12");
  expect_range((range){.start = TPO_START_LAST, .start_number = 1, .filters = topics, .filter_count = 1}, "3");
  expect_range((range){.start = TPO_START_LAST_ROLL}, "1234");
  expect_range((range){.start = TPO_START_SNAPSHOT}, "34");
  expect_range((range){.between = {101, 103}}, "23");
  tpo_reader *other;
  range again = {.size = sizeof again, .name = "n"};
  tpo_reader_free(named);
  /* The worker may not have seen the name's last user go yet. */
  while (tpo_subscribe(client, "s", &again, PATIENCE, &other) == TPO_NAME_IN_USE) continue;
  CHECK(is(NEXT(other, TPO_EVENT_MESSAGE)->payload, "2"));
  OK(tpo_reader_close(other, PATIENCE));
  range day = {.size = sizeof day, .start = TPO_START_DAY, .start_text = "1999-01-01"};
  CHECK(tpo_subscribe(client, "s", &day, PATIENCE, &other) != TPO_OK && strstr(tpo_error(), "1999-01-01"));
}

static void the_descriptor_is_readable_just_when_there_may_be_an_event(void) {
  const char *filters[] = {"LIVE", "OTHER"};
  tpo_reader *reader = subscribe("s", (tpo_subscribe_options){.filters = filters, .filter_count = 1, .name = "live", .start = TPO_START_LATEST});
  tpo_publisher *publisher = open_publisher("s", NULL);
  struct pollfd ready = {.events = POLLIN};
  const tpo_event *event;
  NEXT(reader, TPO_EVENT_CAUGHT_UP);
  OK(tpo_reader_fd(reader, &ready.fd));
  for (int round = 0; round < 3; round++) {
    do CHECK(tpo_next(reader, 0, &event) == TPO_TIMEOUT && !event);
    while (poll(&ready, 1, 0) > 0);
    /* Another call must not leave the descriptor deaf. */
    if (round == 1) OK(tpo_commit(reader, NULL, PATIENCE));
    if (round == 2) OK(tpo_set_filters(reader, filters + 1, 1));
    publish(publisher, filters[round / 2], "first");
    publish(publisher, filters[round / 2], "second");
    for (int got = 0; got < 2;) {
      CHECK(poll(&ready, 1, PATIENCE) == 1);
      got += tpo_next(reader, 0, &event) == TPO_OK && event->kind == TPO_EVENT_MESSAGE;
    }
    CHECK(is(event->payload, "second"));
  }
  OK(tpo_reader_close(reader, PATIENCE));
  OK(tpo_publisher_close(publisher, PATIENCE));
}

static bool same(tpo_value one, tpo_value other) {
  if (one.type != other.type || one.scale != other.scale) return false;
  size_t count = one.as.list.count;
  bool is_same = count == other.as.list.count;
  switch (one.type) {
    case TPO_TEXT:
    case TPO_BYTES:
      return is_same && memcmp(one.as.str.data, other.as.str.data, count) == 0;
    case TPO_LIST:
      while (is_same && count--) is_same = same(one.as.list.items[count], other.as.list.items[count]);
      return is_same;
    case TPO_FIELDS:
      while (is_same && count--) {
        tpo_field given = one.as.fields.items[count], got = other.as.fields.items[count];
        is_same = is(got.name, given.name.data) && same(given.value, got.value);
      }
      return is_same;
    default:
      return memcmp(&one.as, &other.as, sizeof one.as) == 0;
  }
}

static void every_type_comes_back_as_fields_and_as_a_row(void) {
  tpo_value uuid = tpo_value_of(TPO_UUID, 7), items[] = {tpo_int(1), tpo_null()};
  tpo_field inner[] = {tpo_named("in", tpo_list(items, 2))};
  tpo_field all[] = {
      tpo_named("null", tpo_null()),           tpo_named("bool", tpo_bool(true)),
      tpo_named("int", tpo_int(-5)),           tpo_named("uint", tpo_uint(UINT64_MAX)),
      tpo_named("float", tpo_float(1.5)),      tpo_named("text", tpo_text("é")),
      tpo_named("bytes", tpo_bytes("\0\xff", 2)), tpo_named("timestamp", tpo_timestamp(-1)),
      tpo_named("timespan", tpo_timespan(9)),  tpo_named("date", tpo_date(20000)),
      tpo_named("decimal", tpo_decimal(-125, 2)), tpo_named("uuid", uuid),
      tpo_named("list", tpo_list(items, 2)),   tpo_named("any", tpo_fields(inner, 1)),
  };
  tpo_value payload = tpo_fields(all, COUNT(all)), row[COUNT(all)], value;
  for (size_t at = 0; at < COUNT(all); at++) row[at] = all[at].value;
  tpo_reader *reader = subscribe("tick", (tpo_subscribe_options){0});
  tpo_publisher *publisher = open_publisher("tick", NULL);
  tpo_table *table;
  size_t index;
  OK(tpo_table_open(publisher, "types", &table));
  OK(tpo_table_column(table, "int", &index));
  CHECK(index == 2);
  OK(tpo_publish(publisher, "free", &payload, NULL, PATIENCE));
  OK(tpo_publish(publisher, "types", &payload, NULL, PATIENCE));
  OK(tpo_publish_row(publisher, table, row, COUNT(row), NULL, PATIENCE));
  for (int at = 0; at < 3; at++) {
    const tpo_event *event = NEXT(reader, TPO_EVENT_MESSAGE);
    CHECK(event->encoding == (at ? TPO_ENCODING_ROW : TPO_ENCODING_FIELDS) && is(event->table, at ? "types" : ""));
    const tpo_field *got;
    size_t count;
    OK(tpo_get_fields(reader, &got, &count));
    OK(tpo_get(reader, "float", TPO_FLOAT, &value));
    CHECK(value.as.f64 == 1.5 && same(payload, tpo_fields(got, count)));
    FAILS(tpo_get(reader, "float", TPO_INT, &value), TPO_INVALID, "is TPO_FLOAT, and not TPO_INT");
    FAILS(tpo_get(reader, "int", TPO_UINT, &value), TPO_INVALID, "is TPO_INT");
    FAILS(tpo_get(reader, "null", TPO_INT, &value), TPO_NOT_FOUND, "is null");
    FAILS(tpo_get(reader, "nope", TPO_ANY, &value), TPO_NOT_FOUND, "is absent");
  }
  row[2] = tpo_text("five");
  FAILS(tpo_publish_row(publisher, table, row, 3, NULL, PATIENCE), TPO_INVALID, "int");
  tpo_table_free(table);
  OK(tpo_publisher_close(publisher, PATIENCE));
  OK(tpo_reader_close(reader, PATIENCE));
}

static void a_dedup_group_stores_an_id_once(void) {
  tpo_publisher_options options = {.size = sizeof options, .dedup = "g", .origin = "x"};
  for (uint64_t twin = 0; twin < 2; twin++) {
    tpo_publisher *publisher = open_publisher("s", &options);
    tpo_value payload = tpo_bytes("", 0);
    uint64_t id = 0;
    CHECK(tpo_publisher_watermark(publisher, "x", NULL, &id) == (twin ? TPO_OK : TPO_NOT_FOUND) && id == 2 * twin);
    for (id = 1; id <= 2 + twin; id++) OK(tpo_publish(publisher, "D", &payload, &(tpo_header){.id = id}, PATIENCE));
    OK(tpo_flush(publisher, PATIENCE));
    tpo_totals totals = {.size = sizeof totals};
    OK(tpo_publisher_totals(publisher, &totals));
    CHECK(totals.stored == 2 - twin && totals.duplicates == 2 * twin && totals.acknowledged_id == 2 + twin);
    OK(tpo_publisher_close(publisher, PATIENCE));
  }
}

static void a_conflating_reader_that_is_behind_gets_the_latest(void) {
  const char *filter = "C";
  tpo_reader *reader = subscribe("s", (tpo_subscribe_options){.filters = &filter, .filter_count = 1, .flags = TPO_CONFLATE});
  tpo_publisher *publisher = open_publisher("s", NULL);
  for (int at = 0; at < 5000; at++) publish(publisher, "C", "old");
  publish(publisher, "C", "new");
  OK(tpo_publisher_close(publisher, PATIENCE));
  int count = 0;
  while (!is(NEXT(reader, TPO_EVENT_MESSAGE)->payload, "new")) count++;
  CHECK(count < 100);
  OK(tpo_reader_close(reader, PATIENCE));
}

/* The layouts of Arrow's C data interface, with names only for what is used here. */
struct ArrowSchema {
  const char *format, *name, *metadata;
  int64_t flags, count;
  struct ArrowSchema **children, *dictionary;
  void (*release)(struct ArrowSchema *);
  void *own;
};

struct ArrowArray {
  int64_t length, nulls, offset, buffer_count, count;
  const void **buffers;
  struct ArrowArray **children, *dictionary;
  void (*release)(struct ArrowArray *);
  void *own;
};

static void arrow_batches_go_out_and_come_back(void) {
  const char *filter = "trade.*", *header = "id";
  tpo_publisher *publisher = open_publisher("tick", NULL);
  tpo_table *trade;
  OK(tpo_table_open(publisher, "trade", &trade));
  for (int size = 1; size <= 3; size++) {
    tpo_value row[] = {tpo_timestamp(size), tpo_text("IBM"), tpo_decimal(1, 0), tpo_int(size)};
    OK(tpo_publish_row(publisher, trade, row, COUNT(row), NULL, PATIENCE));
  }
  tpo_subscribe_options range = {.size = sizeof range, .filters = &filter, .filter_count = 1, .start = TPO_START_EARLIEST, .flags = TPO_UNTIL_END};
  tpo_read_batches_options columns = {.size = sizeof columns, .header = &header, .header_count = 1};
  for (int64_t rows = 3; rows <= 6; rows += 3) {
    tpo_reader *reader;
    struct ArrowArray array;
    struct ArrowSchema schema;
    OK(tpo_flush(publisher, PATIENCE));
    OK(tpo_read_batches(client, "tick", &range, &columns, PATIENCE, &reader));
    CHECK(NEXT(reader, TPO_EVENT_BATCH)->count == (uint64_t)rows);
    OK(tpo_take_batch(reader, &array, &schema));
    OK(tpo_reader_close(reader, PATIENCE));
    CHECK(array.length == rows && schema.count == 5 && strcmp(schema.children[4]->name, "size") == 0);
    CHECK(((const int32_t *)array.children[4]->buffers[1])[rows - 1] == 3);
    tpo_publish_batch_options options = {.size = sizeof options, .topic = "trade.{sym}"};
    OK(tpo_publish_batch(publisher, &array, &schema, &options, PATIENCE));
    CHECK(!array.release);
    FAILS(tpo_publish_batch(publisher, &array, &schema, &options, PATIENCE), TPO_INVALID, "released");
    schema.release(&schema);
  }
  tpo_table_free(trade);
  OK(tpo_publisher_close(publisher, PATIENCE));
}

static void a_commit_covers_only_the_batches_that_were_given(void) {
  const char *filter = "MANY";
  tpo_publisher *publisher = open_publisher("s", NULL);
  tpo_value payload = tpo_text("x");
  for (uint64_t id = 0; id < 50000; id++) {
    OK(tpo_publish(publisher, filter, &payload, &(tpo_header){.id = id, .flags = TPO_HAS_ID}, PATIENCE));
  }
  OK(tpo_publisher_close(publisher, PATIENCE));
  tpo_subscribe_options range = {.size = sizeof range, .filters = &filter, .filter_count = 1, .name = "batches"};
  tpo_reader *reader;
  const tpo_event *event;
  const char *bookmark;
  OK(tpo_read_batches(client, "s", &range, NULL, PATIENCE, &reader));
  OK(tpo_bookmark(reader, &bookmark));
  char *before = strdup(bookmark);
  while (tpo_next(reader, 0, &event) == TPO_TIMEOUT) {
    OK(tpo_commit(reader, NULL, PATIENCE));
    OK(tpo_bookmark(reader, &bookmark));
    CHECK(strcmp(bookmark, before) == 0);
  }
  free(before);
  tpo_reader_free(reader);
  while (tpo_subscribe(client, "s", &range, PATIENCE, &reader) == TPO_NAME_IN_USE) continue;
  CHECK(NEXT(reader, TPO_EVENT_MESSAGE)->id == 0);
  tpo_reader_free(reader);
}

int main(void) {
  OK(tpo_client_open(NULL, &client));
  every_start_begins_where_it_says();
  the_descriptor_is_readable_just_when_there_may_be_an_event();
  every_type_comes_back_as_fields_and_as_a_row();
  a_dedup_group_stores_an_id_once();
  a_conflating_reader_that_is_behind_gets_the_latest();
  arrow_batches_go_out_and_come_back();
  a_commit_covers_only_the_batches_that_were_given();
  tpo_client_free(client);
  return 0;
}

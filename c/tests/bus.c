/* The bus. The argument is a directory for ledgers. */

#include "check.h"

static tpo_bus *bus;

static tpo_reader *subscribe(const char *filter, const char *queue) {
  tpo_reader *reader;
  OK(tpo_bus_subscribe(bus, &filter, 1, queue, PATIENCE, &reader));
  return reader;
}

static void publish(const char *subject, const char *text) {
  tpo_value payload = tpo_text(text);
  OK(tpo_bus_publish(bus, subject, &payload, NULL, PATIENCE));
}

static void filters_change_and_a_queue_shares(void) {
  const char *one = "A", *other = "B";
  tpo_reader *reader = subscribe("A", NULL), *members[] = {subscribe("JOB", "q"), subscribe("JOB", "q")};
  publish("A", "1");
  CHECK(is(NEXT(reader, TPO_EVENT_MESSAGE)->payload, "1"));
  OK(tpo_bus_add_filters(reader, &other, 1, PATIENCE));
  OK(tpo_bus_remove_filters(reader, &one, 1, PATIENCE));
  publish("A", "2");
  publish("B", "3");
  CHECK(is(NEXT(reader, TPO_EVENT_MESSAGE)->payload, "3"));
  publish("JOB", "a");
  publish("JOB", "b");
  CHECK(NEXT(members[0], TPO_EVENT_MESSAGE)->payload.data[0] + NEXT(members[1], TPO_EVENT_MESSAGE)->payload.data[0] == 'a' + 'b');
  OK(tpo_reader_close(members[0], PATIENCE));
  OK(tpo_reader_close(members[1], PATIENCE));
  OK(tpo_reader_close(reader, PATIENCE));
}

static void requests_get_replies_or_say_why_not(void) {
  tpo_reader *server = subscribe("ASK", NULL), *replies, *inbox;
  tpo_value question = tpo_text("?"), answer = tpo_text("!");
  const tpo_event *event;
  const char *subject;
  OK(tpo_bus_request(bus, "ASK", &question, PATIENCE, &replies));
  NEXT(server, TPO_EVENT_MESSAGE);
  OK(tpo_bus_reply(bus, server, &answer, PATIENCE));
  OK(tpo_reply_subject(server, &subject));
  publish(subject, "later");
  CHECK(is(NEXT(replies, TPO_EVENT_MESSAGE)->payload, "!"));
  CHECK(is(NEXT(replies, TPO_EVENT_MESSAGE)->payload, "later"));
  OK(tpo_reader_close(replies, PATIENCE));

  OK(tpo_bus_inbox(bus, PATIENCE, &inbox));
  OK(tpo_inbox_subject(inbox, &subject));
  OK(tpo_bus_publish_with_reply(bus, "ASK", &question, subject, PATIENCE));
  NEXT(server, TPO_EVENT_MESSAGE);
  OK(tpo_bus_reply(bus, server, &answer, PATIENCE));
  CHECK(is(NEXT(inbox, TPO_EVENT_MESSAGE)->payload, "!"));
  FAILS(tpo_bus_reply(bus, inbox, &answer, PATIENCE), TPO_NOT_FOUND, "no request");
  OK(tpo_reader_close(inbox, PATIENCE));

  const char *subjects[] = {"ASK", "NOBODY"};
  for (int at = 0; at < 2; at++) {
    OK(tpo_bus_request(bus, subjects[at], &question, at ? PATIENCE : 50, &replies));
    CHECK(tpo_next(replies, TPO_FOREVER, &event) == (at ? TPO_NO_RESPONDERS : TPO_END));
    OK(tpo_reader_close(replies, PATIENCE));
  }
  OK(tpo_reader_close(server, PATIENCE));
}

static void a_certified_message_comes_until_it_is_confirmed(const char *directory) {
  const char *name = "desk", *filter = "ORDER";
  tpo_sender_options sending = {.size = sizeof sending, .listeners = &name, .listener_count = 1};
  tpo_listener_options listening = {.size = sizeof listening, .ledger = directory, .flags = TPO_EXPLICIT_CONFIRM};
  tpo_sender *sender;
  tpo_reader *listener, *notices;
  tpo_value order = tpo_text("buy");
  uint64_t number;
  OK(tpo_sender_open(bus, "orders", &sending, PATIENCE, &sender));
  OK(tpo_sender_add_listener(sender, "absent", PATIENCE));
  OK(tpo_sender_publish(sender, "ORDER", &order, PATIENCE, &number));
  OK(tpo_sender_flush(sender, PATIENCE));
  OK(tpo_sender_remove_listener(sender, "absent", PATIENCE));
  for (int run = 0; run < 2; run++) {
    CHECK(tpo_sender_settle(sender, 50) == TPO_TIMEOUT);
    OK(tpo_listener_open(bus, name, &filter, 1, &listening, PATIENCE, &listener));
    const tpo_event *event = NEXT(listener, TPO_EVENT_MESSAGE);
    CHECK(event->id == number && is(event->origin, "orders") && is(event->payload, "buy"));
    CHECK(tpo_next(listener, -1, &event) == TPO_TIMEOUT);
    if (run == 1) OK(tpo_confirm(listener, PATIENCE));
    OK(tpo_reader_close(listener, PATIENCE));
  }
  OK(tpo_sender_settle(sender, PATIENCE));

  OK(tpo_sender_notices(sender, &notices));
  OK(tpo_listener_open(bus, "late", &filter, 1, NULL, PATIENCE, &listener));
  OK(tpo_sender_publish(sender, "ORDER", &order, PATIENCE, NULL));
  CHECK(is(NEXT(notices, TPO_EVENT_REGISTERED)->topic, "late"));
  OK(tpo_sender_close(sender, PATIENCE));
  tpo_reader_free(notices);
  tpo_reader_free(listener);
}

static void a_standby_takes_over(void) {
  tpo_group_options options = {.size = sizeof options, .weight = 9, .heartbeat_ms = 100, .preparation_ms = 1000, .activation_ms = 2000};
  tpo_reader *first, *second, *monitor;
  bool is_active;
  OK(tpo_group_join(bus, "g", &options, PATIENCE, &first));
  NEXT(first, TPO_EVENT_PREPARE);
  NEXT(first, TPO_EVENT_ACTIVATE);
  options.weight = 2;
  OK(tpo_group_join(bus, "g", &options, PATIENCE, &second));
  OK(tpo_group_is_active(second, &is_active));
  CHECK(!is_active);
  OK(tpo_group_set_weight(second, 3));
  OK(tpo_reader_close(first, PATIENCE));
  NEXT(second, TPO_EVENT_PREPARE);
  NEXT(second, TPO_EVENT_ACTIVATE);
  OK(tpo_group_is_active(second, &is_active));
  OK(tpo_group_monitor(bus, "g", PATIENCE, &monitor));
  const tpo_event *event;
  do event = NEXT(monitor, TPO_EVENT_MEMBERS);
  while (event->count == 0);
  CHECK(is_active && event->count == 1 && event->members->weight == 3 && event->members->is_active);
  CHECK(is(event->members->label, "tester"));
  OK(tpo_reader_close(monitor, PATIENCE));
  OK(tpo_reader_close(second, PATIENCE));
}

int main(int argc, char **argv) {
  tpo_client_options options = {.size = sizeof options, .label = "tester"};
  tpo_client *client;
  CHECK(argc == 2);
  OK(tpo_client_open(&options, &client));
  OK(tpo_bus_open(client, NULL, PATIENCE, &bus));
  tpo_client_free(client);
  filters_change_and_a_queue_shares();
  requests_get_replies_or_say_why_not();
  a_certified_message_comes_until_it_is_confirmed(argv[1]);
  a_standby_takes_over();
  OK(tpo_bus_close(bus, PATIENCE));
  return 0;
}

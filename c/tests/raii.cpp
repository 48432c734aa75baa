// The C++ types: they close what they own, and an exception leaves a message unconfirmed.

#include <thread>
#include <tpo.hpp>

#include "check.h"

using namespace std::chrono_literals;

static const tpo_event &next_message(tpo::reader &reader) { return *NEXT(reader.get(), TPO_EVENT_MESSAGE); }

// These are closed as the program exits, when its thread-locals have gone.
static std::optional<tpo::publisher> at_exit;
static std::optional<tpo::reader> reader_at_exit;

int main(int, char **argv) {
  tpo::client client;
  at_exit = client.publisher("s");
  reader_at_exit = client.subscribe("s");
  std::atexit([] { at_exit->publish("A", tpo::text("at exit")); });
  std::thread([&client] {
    thread_local std::optional<tpo::bus> of_thread;
    of_thread = client.bus();
  }).join();
  {
    tpo::publisher publisher = client.publisher("tick");
    publisher.publish("free", tpo::fields({tpo_named("n", tpo_int(5)), tpo_named("z", tpo_null())}));
    publisher.publish_row(publisher.table("trade"), {tpo_timestamp(1), tpo::text(std::string("IBM"))});
    CHECK(publisher.totals().published == 2);
  }
  auto range = tpo::options<tpo_subscribe_options>();
  range.start = TPO_START_EARLIEST;
  range.flags = TPO_UNTIL_END;
  tpo::reader reader = client.subscribe("tick", &range);
  next_message(reader);
  CHECK(reader.field("n", TPO_INT)->as.i64 == 5 && !reader.field("z") && !reader.field("absent"));
  try {
    reader.field("n", TPO_TEXT);
    CHECK(false);
  } catch (const tpo::error &error) {
    CHECK(error.status == TPO_INVALID && strstr(error.what(), "TPO_TEXT"));
  }
  CHECK(tpo::view(next_message(reader).topic) == "trade.IBM" && !reader.bookmark().empty());
  while (reader.next()) continue;
  CHECK(reader.has_ended());

  tpo::bus bus = client.bus();
  tpo::reader server = bus.subscribe({"ASK"}), replies = bus.request("ASK", tpo::text("?"), 60s);
  next_message(server);
  bus.reply(server, tpo::text("!"));
  CHECK(tpo::view(next_message(replies).payload) == "!" && !server.next(-1ms) && !server.has_ended());
  CHECK(!bus.join("g").is_active());

  const char *desk = "desk";
  auto sending = tpo::options<tpo_sender_options>();
  sending.listeners = &desk;
  sending.listener_count = 1;
  auto listening = tpo::options<tpo_listener_options>();
  listening.ledger = argv[1];
  tpo::sender sender = bus.certified_sender("orders", &sending);
  uint64_t number = sender.publish("ORDER", tpo::text("buy"));
  for (bool fails : {true, false}) try {
    // The ledger of a listener that was only freed is released a moment later.
    std::optional<tpo::reader> listener;
    while (!listener) try {
      listener = bus.certified_listener(desk, {"ORDER"}, &listening);
    } catch (const tpo::error &error) {
      CHECK(error.status == TPO_NAME_IN_USE);
    }
    CHECK(next_message(*listener).id == number);
    if (fails) throw std::logic_error("not handled");
  } catch (const std::logic_error &) {
  }
  sender.settle(60s);
  sender.close();
  bus.close();
}

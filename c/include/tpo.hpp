// C++17 types over libtpo. Each closes its handle when it is destroyed, and a failure is thrown as
// tpo::error. tpo.h gives the rules of ownership and threads. For any call that has no method here,
// pass get() to the C function, and its status to tpo::check.

#ifndef TPO_HPP
#define TPO_HPP

#include <chrono>
#include <cstdio>
#include <exception>
#include <initializer_list>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "tpo.h"

namespace tpo {

// A length of time to wait. One that is negative, as when a deadline has passed, does not wait.
class timeout {
 public:
  template <class Count, class Unit>
  constexpr timeout(std::chrono::duration<Count, Unit> span)
      : millis_(span.count() > 0 ? std::chrono::ceil<std::chrono::milliseconds>(span).count() : 0) {}
  constexpr explicit timeout(int64_t millis) : millis_(millis) {}

  constexpr int64_t count() const { return millis_; }

 private:
  int64_t millis_;
};

inline constexpr timeout forever{TPO_FOREVER};

// How long a destructor waits. Call close() to choose that, and to have a failure thrown.
inline constexpr timeout closing_time{10'000};

class error : public std::runtime_error {
 public:
  explicit error(tpo_status failed) : std::runtime_error(tpo_error()), status(failed) {}

  tpo_status status;
  uint64_t unknown = tpo_error_unknown();
  uint64_t not_written = tpo_error_not_written();
};

inline void check(tpo_status status) {
  if (status != TPO_OK) throw error(status);
}

// One of the structs that begin with `size`, with every default.
template <class Options>
Options options() {
  Options defaults{};
  defaults.size = sizeof defaults;
  return defaults;
}

inline std::string_view view(tpo_str str) { return {str.data, str.size}; }

// As with every value, the text must outlive the call that it is passed to.
inline tpo_value text(std::string_view text) { return tpo_text_sized(text.data(), text.size()); }

// Use it within a call's arguments, where the list lasts long enough.
inline tpo_value fields(const std::initializer_list<tpo_field> &fields) {
  return tpo_fields(fields.begin(), fields.size());
}

namespace detail {

inline void report(tpo_status status) {
  if (status != TPO_OK && status != TPO_FORKED) {
    std::fprintf(stderr, "tpo: closing failed with status %d. %s\n", int(status), tpo_error());
  }
}

struct release {
  void operator()(tpo_client *it) const { tpo_client_free(it); }
  void operator()(tpo_table *it) const { tpo_table_free(it); }
  void operator()(tpo_publisher *it) const { report(tpo_publisher_close(it, closing_time.count())); }
  void operator()(tpo_bus *it) const { report(tpo_bus_close(it, closing_time.count())); }
  void operator()(tpo_sender *it) const { report(tpo_sender_close(it, closing_time.count())); }
  // An exception means that the current event was not handled, so it is not confirmed.
  void operator()(tpo_reader *it) const {
    if (std::uncaught_exceptions() > 0) return tpo_reader_free(it);
    report(tpo_reader_close(it, closing_time.count()));
  }
};

template <class T>
class handle {
 public:
  // Opens it with a C function, given all but the last of that function's arguments.
  template <class... Parameters, class... Arguments>
  explicit handle(tpo_status (*open)(Parameters...), Arguments... arguments) {
    T *opened = nullptr;
    check(open(arguments..., &opened));
    it_.reset(opened);
  }

  T *get() const { return it_.get(); }

 protected:
  std::unique_ptr<T, release> it_;
};

}  // namespace detail

using table = detail::handle<tpo_table>;

class reader : public detail::handle<tpo_reader> {
 public:
  using handle::handle;

  // Returns nullptr after the timeout, or at the end. The event lasts until the next call.
  const tpo_event *next(timeout wait = forever) {
    const tpo_event *event = nullptr;
    tpo_status status = tpo_next(get(), wait.count(), &event);
    has_ended_ = status == TPO_END;
    if (status != TPO_TIMEOUT && status != TPO_END) check(status);
    return event;
  }

  bool has_ended() const { return has_ended_; }

  // A field of the current message, unless it is absent or null. Another type is an error.
  std::optional<tpo_value> field(const char *name, tpo_type type = TPO_ANY) {
    tpo_value value;
    tpo_status status = tpo_get(get(), name, type, &value);
    if (status == TPO_NOT_FOUND) return std::nullopt;
    check(status);
    return value.type == TPO_NULL ? std::nullopt : std::optional(value);
  }

  int fd() {
    int fd = -1;
    check(tpo_reader_fd(get(), &fd));
    return fd;
  }

  std::string bookmark() {
    const char *text = nullptr;
    check(tpo_bookmark(get(), &text));
    return text;
  }

  bool is_active() const {
    bool is_active = false;
    check(tpo_group_is_active(get(), &is_active));
    return is_active;
  }

  void commit(timeout wait = forever) { check(tpo_commit(get(), nullptr, wait.count())); }
  void confirm(timeout wait = forever) { check(tpo_confirm(get(), wait.count())); }
  void close(timeout wait = forever) { check(tpo_reader_close(it_.release(), wait.count())); }
  // Closes it without finishing the current event, as after catching an exception from handling that.
  void abandon() { tpo_reader_free(it_.release()); }

 private:
  bool has_ended_ = false;
};

class publisher : public detail::handle<tpo_publisher> {
 public:
  using handle::handle;

  void publish(const char *topic, const tpo_value &payload, const tpo_header &header = {},
               timeout wait = forever) {
    check(tpo_publish(get(), topic, &payload, &header, wait.count()));
  }

  tpo::table table(const char *name) { return tpo::table(tpo_table_open, get(), name); }

  void publish_row(const tpo::table &table, std::initializer_list<tpo_value> values,
                   const tpo_header &header = {}, timeout wait = forever) {
    check(tpo_publish_row(get(), table.get(), values.begin(), values.size(), &header, wait.count()));
  }

  tpo_totals totals() const {
    auto totals = options<tpo_totals>();
    check(tpo_publisher_totals(get(), &totals));
    return totals;
  }

  void flush(timeout wait = forever) { check(tpo_flush(get(), wait.count())); }
  void close(timeout wait = forever) { check(tpo_publisher_close(it_.release(), wait.count())); }
};

class sender : public detail::handle<tpo_sender> {
 public:
  using handle::handle;

  uint64_t publish(const char *subject, const tpo_value &payload, timeout wait = forever) {
    uint64_t number = 0;
    check(tpo_sender_publish(get(), subject, &payload, wait.count(), &number));
    return number;
  }

  void flush(timeout wait = forever) { check(tpo_sender_flush(get(), wait.count())); }
  void settle(timeout wait = forever) { check(tpo_sender_settle(get(), wait.count())); }
  void close(timeout wait = forever) { check(tpo_sender_close(it_.release(), wait.count())); }
};

class bus : public detail::handle<tpo_bus> {
 public:
  using handle::handle;
  using filters = std::initializer_list<const char *>;

  void publish(const char *subject, const tpo_value &payload, const tpo_header &header = {},
               timeout wait = forever) {
    check(tpo_bus_publish(get(), subject, &payload, &header, wait.count()));
  }

  reader subscribe(filters wanted, const char *queue = nullptr, timeout wait = forever) {
    return reader(tpo_bus_subscribe, get(), wanted.begin(), wanted.size(), queue, wait.count());
  }

  reader request(const char *subject, const tpo_value &payload, timeout wait) {
    return reader(tpo_bus_request, get(), subject, &payload, wait.count());
  }

  void reply(reader &request, const tpo_value &payload, timeout wait = forever) {
    check(tpo_bus_reply(get(), request.get(), &payload, wait.count()));
  }

  sender certified_sender(const char *name, const tpo_sender_options *chosen = nullptr,
                          timeout wait = forever) {
    return sender(tpo_sender_open, get(), name, chosen, wait.count());
  }

  reader certified_listener(const char *name, filters wanted,
                            const tpo_listener_options *chosen = nullptr, timeout wait = forever) {
    return reader(tpo_listener_open, get(), name, wanted.begin(), wanted.size(), chosen,
                  wait.count());
  }

  reader join(const char *group, const tpo_group_options *chosen = nullptr, timeout wait = forever) {
    return reader(tpo_group_join, get(), group, chosen, wait.count());
  }

  void flush(timeout wait = forever) { check(tpo_bus_flush(get(), wait.count())); }
  void close(timeout wait = forever) { check(tpo_bus_close(it_.release(), wait.count())); }
};

class client : public detail::handle<tpo_client> {
 public:
  explicit client(const tpo_client_options *chosen = nullptr) : handle(tpo_client_open, chosen) {}

  tpo::publisher publisher(const char *stream, const tpo_publisher_options *chosen = nullptr,
                           timeout wait = forever) const {
    return tpo::publisher(tpo_publisher_open, get(), stream, chosen, wait.count());
  }

  reader subscribe(const char *stream, const tpo_subscribe_options *chosen = nullptr,
                   timeout wait = forever) const {
    return reader(tpo_subscribe, get(), stream, chosen, wait.count());
  }

  tpo::bus bus(const tpo_bus_options *chosen = nullptr, timeout wait = forever) const {
    return tpo::bus(tpo_bus_open, get(), chosen, wait.count());
  }
};

}  // namespace tpo

#endif

/*
 * libtpo, the C client of tpo's streams and bus. This file is generated from c/src by cbindgen.
 *
 * Status     A call that can fail returns a tpo_status, and tpo_error() then says what happened.
 * Ownership  A function that opens a handle stores it through its last argument, or NULL if it
 *            fails. You own the handle until you pass it to its _close or _free function. Handles
 *            may be closed in any order. No pointer that you pass in is kept after the call, unless
 *            the function says so.
 * Text       A `const char *` ends with a NUL, and is UTF-8. A tpo_str has a size, and no NUL.
 * Timeouts   `timeout_ms` is how long the call may wait: 0 not at all, and TPO_FOREVER for ever.
 *            A negative number is as 0. Signals do not end a wait.
 * Options    Pass NULL for the defaults. Otherwise zero the struct, and set `size` to its sizeof. A
 *            member that is zero has its default. Later versions only add members at the end.
 * Threads    Each function says "any thread" or "one thread". The second means that no other call
 *            on that handle may run meanwhile. No call may overlap the closing of its handle.
 * fork       In a child, inherited handles other than tables give TPO_FORKED. Open a new client there.
 */

#ifndef TPO_H
#define TPO_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* These are defined by Arrow's C data interface, as in nanoarrow.h or arrow/c/abi.h. */
struct ArrowArray;
struct ArrowSchema;

/**
 * A `timeout_ms` that never passes.
 */
#define TPO_FOREVER INT64_MAX

/**
 * Lets the token go beyond loopback without TLS.
 */
#define TPO_INSECURE 1

/**
 * Keeps connections on TCP, where a server on this host would be reached through shared memory.
 */
#define TPO_TCP_ONLY 2

/**
 * When the program is behind, gives it only the latest message of each topic.
 */
#define TPO_CONFLATE 256

/**
 * Ends where the stream ends at the time of subscribing.
 */
#define TPO_UNTIL_END 512

/**
 * Has the worker serve replays, even where the log's files could be read.
 */
#define TPO_NO_FILES 1024

/**
 * Takes live messages from the bus, for a stream that is republished there.
 */
#define TPO_VIA_BUS 2048

/**
 * The header's `id`, or its `time`, counts even if it is 0. A feed that numbers from 0 needs this.
 */
#define TPO_HAS_ID 1048576

#define TPO_HAS_TIME 2097152

/**
 * The dedup group counts ids for each topic of an origin.
 */
#define TPO_PER_TOPIC 16

/**
 * The dedup group drops by id alone, for twins whose payloads differ by design.
 */
#define TPO_TRUST_IDS 32

/**
 * The dedup group forgets its ids at each roll.
 */
#define TPO_RESET_AT_ROLL 64

/**
 * Opens at once, and connects in the background. Messages are buffered meanwhile.
 */
#define TPO_LAZY 128

/**
 * Reads on past messages that are no longer in the log, where that would be `TPO_LOST`.
 */
#define TPO_ALLOW_GAPS 4096

/**
 * The listener confirms only by `tpo_confirm`. By default, `tpo_next` confirms the message before.
 */
#define TPO_EXPLICIT_CONFIRM 65536

/**
 * How a call ended. Later versions may add to these.
 */
typedef enum tpo_status {
  TPO_OK = 0,
  /**
   * The call's timeout has passed. A message was not published, and the handle is still usable,
   * unless the call was one that closes it.
   */
  TPO_TIMEOUT = 1,
  /**
   * The reader has no more events.
   */
  TPO_END = 2,
  /**
   * An argument is null, is not UTF-8, has the wrong type, or breaks a rule. Only this call failed.
   */
  TPO_INVALID = 3,
  /**
   * A message is over the stream's or the bus's limit. Only this call failed.
   */
  TPO_TOO_LARGE = 4,
  /**
   * A ledger, or its disk, is full.
   */
  TPO_FULL = 5,
  /**
   * No node answers.
   */
  TPO_UNREACHABLE = 6,
  TPO_UNKNOWN_STREAM = 7,
  TPO_NO_BUS = 8,
  /**
   * Two nodes keep different logs under the stream's name.
   */
  TPO_CONFLICT = 9,
  /**
   * The server stayed away for the handle's `give_up_ms`. Close the handle.
   */
  TPO_GAVE_UP = 10,
  /**
   * A connection that cannot resend broke with messages on their way. It is restored by itself.
   */
  TPO_DISCONNECTED = 11,
  /**
   * The stream's log was wiped or restored, and may lack acknowledged messages. It is told once.
   */
  TPO_LOG_REPLACED = 12,
  /**
   * Messages that were buffered with no connection did not fit the stream's tables.
   */
  TPO_DROPPED = 13,
  /**
   * The token or the grant is lacking, or the node cannot be trusted.
   */
  TPO_DENIED = 14,
  /**
   * The server refused, and would do so again.
   */
  TPO_REFUSED = 15,
  /**
   * Another program has that subscriber's name, or that ledger.
   */
  TPO_NAME_IN_USE = 16,
  /**
   * There is no such table, column, field or watermark, or the field is null.
   */
  TPO_NOT_FOUND = 17,
  /**
   * The log cannot be read where the subscriber needs it.
   */
  TPO_DAMAGED = 18,
  /**
   * A range that is read as Arrow batches has a gap, or its log has been reset.
   */
  TPO_LOST = 19,
  /**
   * The other end is no tpo server, or broke the protocol.
   */
  TPO_PROTOCOL = 20,
  /**
   * What the handle depends on has been closed.
   */
  TPO_CLOSED = 21,
  /**
   * The operating system could not provide something.
   */
  TPO_SYSTEM = 22,
  /**
   * Nothing subscribes to the request's subject, so nobody has acted on it.
   */
  TPO_NO_RESPONDERS = 23,
  /**
   * The handle belongs to the parent process.
   */
  TPO_FORKED = 24,
  /**
   * The library has a fault. Close the handle, and report the message.
   */
  TPO_INTERNAL = 25,
} tpo_status;

/**
 * What an event is. Later versions may add to these, so pass over any that you do not know.
 */
typedef enum tpo_event_kind {
  /**
   * Something that has only its `text`.
   */
  TPO_EVENT_NOTICE = 0,
  TPO_EVENT_MESSAGE = 1,
  /**
   * The replay or the snapshot has ended, and what follows is live.
   */
  TPO_EVENT_CAUGHT_UP = 2,
  /**
   * The positions from `first` to `last` are no longer in the log.
   */
  TPO_EVENT_GAP = 3,
  /**
   * The log is not the one that was being read, so rebuild your state. It goes on at `position`.
   */
  TPO_EVENT_RESET = 4,
  /**
   * A day has ended. `id` is the roll's number, `topic` the day's date, and `position` the next message's.
   */
  TPO_EVENT_ROLL = 5,
  /**
   * An Arrow batch of `count` rows, for `tpo_take_batch`. Any gaps within it are in `text`.
   */
  TPO_EVENT_BATCH = 6,
  /**
   * Bus messages are missing here, for this `cause`. `count` is 0 if it is not known.
   */
  TPO_EVENT_LOSS = 7,
  /**
   * The time limit of `count` certified messages, from `first` to `last`, has passed. `origin` is
   * their sender, and `topic` the listener.
   */
  TPO_EVENT_EXPIRED = 8,
  /**
   * Another running program has the same certified name.
   */
  TPO_EVENT_NAME_IN_USE = 9,
  /**
   * The listener that `topic` names has registered with this sender.
   */
  TPO_EVENT_REGISTERED = 10,
  /**
   * Publishing waits for the listener that `topic` names, since the ledger is at its limit.
   */
  TPO_EVENT_HELD_UP = 11,
  /**
   * This member may soon be active.
   */
  TPO_EVENT_PREPARE = 12,
  /**
   * This member must start work.
   */
  TPO_EVENT_ACTIVATE = 13,
  /**
   * This member must stop work, and then ask for its next event.
   */
  TPO_EVENT_DEACTIVATE = 14,
  /**
   * The group has changed, and now has these `count` `members`.
   */
  TPO_EVENT_MEMBERS = 15,
} tpo_event_kind;

/**
 * Where bus messages were lost.
 */
typedef enum tpo_loss_cause {
  TPO_LOSS_OTHER = 0,
  TPO_LOSS_NETWORK = 1,
  TPO_LOSS_SLOW_CONSUMER = 2,
  TPO_LOSS_RECONNECTED = 3,
  TPO_LOSS_UNREGISTERED = 4,
  TPO_LOSS_QUEUE = 5,
  TPO_LOSS_UNCONVERTED = 6,
} tpo_loss_cause;

/**
 * A connection to the bus, which reconnects by itself. Readers that are opened from it have their own.
 */
typedef struct tpo_bus tpo_bus;

/**
 * The addresses of the nodes, and how to sign in to them.
 */
typedef struct tpo_client tpo_client;

/**
 * Publishes to one stream, in the order of the calls. After a broken connection it sends again
 * whatever was not acknowledged, and nothing is stored twice.
 */
typedef struct tpo_publisher tpo_publisher;

/**
 * A source of events: a subscription to a stream or the bus, the replies to a request, a certified
 * listener, a sender's notices, or a group's member or monitor. It reconnects by itself.
 */
typedef struct tpo_reader tpo_reader;

/**
 * Keeps each message until every registered listener has confirmed it.
 */
typedef struct tpo_sender tpo_sender;

/**
 * One table's columns. It stays usable when more are added.
 */
typedef struct tpo_table tpo_table;

/**
 * Takes one warning, such as that a worker is away. The text lasts until it returns.
 */
typedef void (*tpo_log_handler)(void *context, const char *text);

/**
 * A member that is NULL is taken from the environment variable that is named here.
 */
typedef struct tpo_client_options {
  size_t size;
  /**
   * `HOST:PORT` of one or more nodes, with commas between. `TPO_DISCOVERY`, or 127.0.0.1:7300.
   */
  const char *discovery;
  /**
   * The token to sign in with, or a file that holds it. `TPO_TOKEN`.
   */
  const char *token;
  const char *token_file;
  /**
   * Turns TLS on, trusting only the certificates in this PEM file. `TPO_CA`.
   */
  const char *ca_file;
  /**
   * Its name in `tpo status`. `TPO_LABEL`, or the program's name and process id.
   */
  const char *label;
  /**
   * `TPO_INSECURE` and `TPO_TCP_ONLY`.
   */
  uint64_t flags;
} tpo_client_options;

/**
 * How to read a message's payload.
 */
typedef uint32_t tpo_encoding;

/**
 * Text or bytes, which someone else owns. No NUL follows them.
 */
typedef struct tpo_str {
  const char *data;
  size_t size;
} tpo_str;

/**
 * One member of a fault-tolerant group.
 */
typedef struct tpo_member {
  uint64_t id;
  struct tpo_str label;
  uint32_t weight;
  bool is_active;
  /**
   * Zero. Members come in an array, so later versions can add to one only here.
   */
  uint64_t reserved[2];
} tpo_member;

/**
 * One event. The members that its kind does not use are zero. Later versions add members at the
 * end. Times are in nanoseconds since 1970.
 */
typedef struct tpo_event {
  enum tpo_event_kind kind;
  tpo_encoding encoding;
  /**
   * A message's topic or subject.
   */
  struct tpo_str topic;
  struct tpo_str payload;
  struct tpo_str origin;
  uint64_t id;
  /**
   * When its publisher says that it was made.
   */
  int64_t time;
  /**
   * In a stream: its position, when the worker logged it, and the name of its table, if any.
   */
  uint64_t position;
  int64_t logged;
  struct tpo_str table;
  /**
   * What has happened, in words, unless it is a message.
   */
  struct tpo_str text;
  uint64_t first;
  uint64_t last;
  uint64_t count;
  const struct tpo_member *members;
  enum tpo_loss_cause cause;
} tpo_event;

/**
 * Says which member of a value's `as` it has.
 */
typedef uint32_t tpo_type;

/**
 * A signed number of 128 bits. Up to 18 digits, `(int64_t)low` is all of it.
 */
typedef struct tpo_int128 {
  uint64_t low;
  int64_t high;
} tpo_int128;

typedef struct tpo_value_list {
  const struct tpo_value *items;
  size_t count;
} tpo_value_list;

typedef struct tpo_field_list {
  const struct tpo_field *items;
  size_t count;
} tpo_field_list;

typedef union tpo_value_data {
  int64_t i64;
  uint64_t u64;
  double f64;
  struct tpo_str str;
  struct tpo_int128 decimal;
  uint8_t uuid[16];
  struct tpo_value_list list;
  struct tpo_field_list fields;
} tpo_value_data;

/**
 * One value. It owns no memory. As a message's payload, it is text, bytes or fields.
 */
typedef struct tpo_value {
  tpo_type type;
  /**
   * How many of a decimal's digits follow the point.
   */
  uint32_t scale;
  union tpo_value_data as;
} tpo_value;

typedef struct tpo_field {
  struct tpo_str name;
  struct tpo_value value;
} tpo_field;

/**
 * Where a subscription begins.
 */
typedef uint64_t tpo_start;

typedef struct tpo_subscribe_options {
  size_t size;
  /**
   * Such as "STOCK.*.IBM". With none, every topic matches.
   */
  const char *const *filters;
  size_t filter_count;
  tpo_start start;
  int64_t start_number;
  const char *start_text;
  /**
   * The name under which `tpo_commit` keeps its place.
   */
  const char *name;
  /**
   * It ends after this position, or after all that is logged by this time.
   */
  uint64_t until_position;
  int64_t until_time;
  /**
   * It takes only what is stored with a header time from the first up to, and not at, the second.
   * If that is 0, there is no limit.
   */
  int64_t between[2];
  /**
   * How long the worker may be away before the reader fails. By default there is no limit.
   */
  uint64_t give_up_ms;
  /**
   * `TPO_CONFLATE`, `TPO_UNTIL_END`, `TPO_NO_FILES` and `TPO_VIA_BUS`.
   */
  uint64_t flags;
} tpo_subscribe_options;

typedef struct tpo_publisher_options {
  size_t size;
  /**
   * The source of its messages. By default, the program's name and a random suffix.
   */
  const char *origin;
  /**
   * Its dedup group, which stores each id of an origin once, whichever member sends it.
   */
  const char *dedup;
  /**
   * The most that it holds unacknowledged.
   */
  size_t buffer_bytes;
  /**
   * How long the worker may be away before the publisher fails. By default there is no limit.
   */
  uint64_t give_up_ms;
  /**
   * `TPO_PER_TOPIC`, `TPO_TRUST_IDS`, `TPO_RESET_AT_ROLL` and `TPO_LAZY`.
   */
  uint64_t flags;
} tpo_publisher_options;

/**
 * The parts of a message's header that its publisher may set. A member that is zero has its default.
 *
 * It has no `size`, since a member that a later release adds is read only if a new flag is set.
 */
typedef struct tpo_header {
  /**
   * The message's source. By default, the handle's origin.
   */
  const char *origin;
  /**
   * Its number within its origin. By default, the next. In a dedup group it must be set.
   */
  uint64_t id;
  /**
   * When it was made, in nanoseconds since 1970. By default, now.
   */
  int64_t time;
  /**
   * `TPO_HAS_ID` and `TPO_HAS_TIME`.
   */
  uint64_t flags;
} tpo_header;

/**
 * A publisher's counts of messages. Set `size` before asking for them.
 */
typedef struct tpo_totals {
  size_t size;
  uint64_t published;
  /**
   * Those that are on disk, which are always the earliest.
   */
  uint64_t acknowledged;
  /**
   * Of those: the new ones, and the ones that the dedup group had already.
   */
  uint64_t stored;
  uint64_t duplicates;
  /**
   * The stored ones that filled ids which the group had skipped.
   */
  uint64_t late;
  /**
   * Those dropped within a skipped range that the group has forgotten.
   */
  uint64_t unverifiable;
  /**
   * Those that were buffered with no connection, and then did not fit the stream's tables.
   */
  uint64_t dropped;
  /**
   * The id of the last one acknowledged, and the position of the last one stored, or 0.
   */
  uint64_t acknowledged_id;
  uint64_t position;
} tpo_totals;

typedef struct tpo_publish_batch_options {
  size_t size;
  /**
   * The rows' topic, in which `{COLUMN}` stands for a value. By default, the column `_topic`.
   */
  const char *topic;
  /**
   * The columns that hold each row's time and its id.
   */
  const char *time;
  const char *id;
} tpo_publish_batch_options;

typedef struct tpo_read_batches_options {
  size_t size;
  /**
   * The only fields that have columns. With none, all have.
   */
  const char *const *fields;
  size_t field_count;
  /**
   * The parts of the header that have columns: "position", "time" and "topic", which are the
   * default, and "origin", "id" and "logged".
   */
  const char *const *header;
  size_t header_count;
  /**
   * The most rows in a batch. By default, 65,536.
   */
  size_t rows;
  /**
   * `TPO_ALLOW_GAPS`.
   */
  uint64_t flags;
} tpo_read_batches_options;

typedef struct tpo_bus_options {
  size_t size;
  /**
   * `HOST:PORT` of a daemon, to do without discovery.
   */
  const char *daemon;
  /**
   * The source of its messages. By default, the program's name and a random suffix.
   */
  const char *origin;
  /**
   * The size of its send buffer.
   */
  size_t buffer_bytes;
  /**
   * How long the daemon may be away before it and its readers fail. By default there is no limit.
   */
  uint64_t give_up_ms;
} tpo_bus_options;

typedef struct tpo_sender_options {
  size_t size;
  /**
   * The directory of its ledger. With none, the ledger is in memory, and ends with the program.
   */
  const char *ledger;
  /**
   * The listeners to register in advance.
   */
  const char *const *listeners;
  size_t listener_count;
  /**
   * The size of the ledger at which publishing waits.
   */
  uint64_t limit_bytes;
  /**
   * How long a message is kept for a listener that has not confirmed it. By default, for ever.
   */
  uint64_t time_limit_ms;
} tpo_sender_options;

typedef struct tpo_listener_options {
  size_t size;
  /**
   * The directory of its ledger. With none, the ledger is in memory, and ends with the program.
   */
  const char *ledger;
  /**
   * `TPO_EXPLICIT_CONFIRM`.
   */
  uint64_t flags;
} tpo_listener_options;

typedef struct tpo_group_options {
  size_t size;
  /**
   * The higher, the sooner it is active. By default, 1.
   */
  uint32_t weight;
  /**
   * How many members should be active at once. By default, 1.
   */
  uint32_t active_goal;
  /**
   * How often it is heard, and after how long a silence others prepare and then take over.
   */
  uint64_t heartbeat_ms;
  uint64_t preparation_ms;
  uint64_t activation_ms;
} tpo_group_options;

#define TPO_ENCODING_BYTES 0

#define TPO_ENCODING_TEXT 1

/**
 * Read it with `tpo_get` or `tpo_get_fields`. The bytes are CBOR.
 */
#define TPO_ENCODING_FIELDS 2

/**
 * A row of the event's `table`. It is read as fields are, and has no bytes.
 */
#define TPO_ENCODING_ROW 3

/**
 * With a name, where that was last committed. With a range of times, the earliest. Else the latest.
 */
#define TPO_START_DEFAULT 0

#define TPO_START_EARLIEST 1

/**
 * With the next message to arrive.
 */
#define TPO_START_LATEST 2

/**
 * At the position `start_number`.
 */
#define TPO_START_POSITION 3

/**
 * At the bookmark `start_text`, from `tpo_bookmark`.
 */
#define TPO_START_BOOKMARK 4

/**
 * With what was logged at or after `start_number`, in nanoseconds since 1970.
 */
#define TPO_START_TIME 5

/**
 * With the last `start_number` messages that match.
 */
#define TPO_START_LAST 6

/**
 * Just after the last end of a day.
 */
#define TPO_START_LAST_ROLL 7

/**
 * With each topic's last value, then `TPO_EVENT_CAUGHT_UP`, and then every later message.
 */
#define TPO_START_SNAPSHOT 8

/**
 * With the day `start_text`, such as "2026-01-15". The subscription ends with that day.
 */
#define TPO_START_DAY 9

#define TPO_NULL 0

/**
 * `i64`, which is 0 or 1.
 */
#define TPO_BOOL 1

/**
 * `i64`.
 */
#define TPO_INT 2

/**
 * `u64`. A number that `TPO_INT` can hold is read as that, unless `tpo_get` asks for this type.
 */
#define TPO_UINT 3

/**
 * `f64`.
 */
#define TPO_FLOAT 4

/**
 * `str`, in UTF-8.
 */
#define TPO_TEXT 5

/**
 * `str`.
 */
#define TPO_BYTES 6

/**
 * `i64`, in nanoseconds since 1970 in UTC.
 */
#define TPO_TIMESTAMP 7

/**
 * `i64`, in nanoseconds.
 */
#define TPO_TIMESPAN 8

/**
 * `i64`, in days since 1970.
 */
#define TPO_DATE 9

/**
 * `decimal`, divided by 10 to the power of the value's `scale`.
 */
#define TPO_DECIMAL 10

/**
 * `uuid`.
 */
#define TPO_UUID 11

/**
 * `list`.
 */
#define TPO_LIST 12

/**
 * `fields`.
 */
#define TPO_FIELDS 13

/**
 * Only for `tpo_get`, which then takes a value of any type.
 */
#define TPO_ANY 255

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * The library's version, such as "0.2.0". The text is static. Any thread.
 */
const char *tpo_version(void);

/**
 * Sends warnings to `handler`, or with NULL to standard error, which is the default.
 *
 * `context` is kept until the next such call. The handler is called from any thread, but never from
 * two at once. It must be quick, and must not fork or call this library. Any thread.
 */
void tpo_set_log_handler(tpo_log_handler handler, void *context);

/**
 * Makes a client, without connecting. The first in a process starts the library's threads.
 *
 * Free it with `tpo_client_free`. Any thread.
 */
enum tpo_status tpo_client_open(const struct tpo_client_options *options, struct tpo_client **out);

/**
 * Frees a client, or does nothing with NULL. What was opened from it goes on working. One thread.
 */
void tpo_client_free(struct tpo_client *client);

/**
 * Says what this thread's last failed call ran into, and what to do. It is never NULL.
 *
 * The library owns the text, until this thread's next call that fails. In an `atexit` handler or a
 * static destructor it is empty, and the text goes to the log handler instead. Any thread.
 */
const char *tpo_error(void);

/**
 * After a stream's publisher has failed: how many of its latest messages may or may not be stored.
 * They come just before those of `tpo_error_not_written`. Any thread, about its own last failure.
 */
uint64_t tpo_error_unknown(void);

/**
 * Likewise, how many are certainly not stored, and can safely be published again. Any thread.
 */
uint64_t tpo_error_not_written(void);

/**
 * Waits for the next event. It gives `TPO_TIMEOUT` if none comes in time, and `TPO_END` after the
 * last. Any other failure is final. `*event` is NULL unless it gives `TPO_OK`.
 *
 * The reader owns the event, and all that it points to. They last until the next `tpo_next`, change
 * of filters, or close of this reader, so copy what you keep. One thread.
 */
enum tpo_status tpo_next(struct tpo_reader *reader,
                         int64_t timeout_ms,
                         const struct tpo_event **event);

/**
 * Gives a descriptor for `epoll`, `poll` or `select`. When it is readable, call `tpo_next` with a
 * timeout of 0. It stays readable until that gives `TPO_TIMEOUT`, so it may have no event.
 *
 * The reader owns it, so never read or close it. One thread.
 */
enum tpo_status tpo_reader_fd(struct tpo_reader *reader, int *fd);

/**
 * Gives all the fields of the current message. A row has one for each column, in order.
 *
 * They last as long as the event does. One thread.
 */
enum tpo_status tpo_get_fields(struct tpo_reader *reader,
                               const struct tpo_field **fields,
                               size_t *count);

/**
 * Gives one field or column of the current message, which must have this `type`, or else the status
 * is `TPO_INVALID`. One that is absent gives `TPO_NOT_FOUND`, as does null, except for `TPO_ANY`.
 *
 * What the value points to lasts as long as the event does. One thread.
 */
enum tpo_status tpo_get(struct tpo_reader *reader,
                        const char *name,
                        tpo_type type,
                        struct tpo_value *value);

/**
 * Says that the current event is done with, and frees the reader, whatever the status.
 *
 * So a certified listener confirms that message, and a group's member leaves. A stream's subscriber
 * does not commit. If a queue's member has been sent more than it has taken, the queue is told of a
 * loss. It does nothing with NULL. One thread.
 */
enum tpo_status tpo_reader_close(struct tpo_reader *reader, int64_t timeout_ms);

/**
 * Frees the reader without finishing its current event, for a program that has failed on that. It
 * does nothing with NULL. One thread.
 */
void tpo_reader_free(struct tpo_reader *reader);

/**
 * Subscribes to a stream. The reader gives each matching message once, in order, through any
 * restart of the worker. Nothing that is published after this returns is missed.
 *
 * End it with `tpo_reader_close`. Any thread.
 */
enum tpo_status tpo_subscribe(const struct tpo_client *client,
                              const char *stream,
                              const struct tpo_subscribe_options *options,
                              int64_t timeout_ms,
                              struct tpo_reader **out);

/**
 * Gives the point just after the current event, as text that `TPO_START_BOOKMARK` takes.
 *
 * The reader owns the text, until it lends another. One thread.
 */
enum tpo_status tpo_bookmark(struct tpo_reader *reader, const char **bookmark);

/**
 * Stores a place under the subscriber's name, and waits until that is on disk. With a NULL
 * `bookmark`, it is just after the current event. After `TPO_TIMEOUT` it may still be stored. One thread.
 */
enum tpo_status tpo_commit(struct tpo_reader *reader,
                           const char *bookmark,
                           int64_t timeout_ms);

/**
 * Replaces the filters of a reader from `tpo_subscribe`, without waiting. One that began with a
 * snapshot first gets the last values of the topics that this adds. It ends the current event. One thread.
 */
enum tpo_status tpo_set_filters(struct tpo_reader *reader,
                                const char *const *filters,
                                size_t count);

/**
 * Connects a publisher to a stream. It waits for a worker that is down.
 *
 * End it with `tpo_publisher_close`. Any thread.
 */
enum tpo_status tpo_publisher_open(const struct tpo_client *client,
                                   const char *stream,
                                   const struct tpo_publisher_options *options,
                                   int64_t timeout_ms,
                                   struct tpo_publisher **out);

/**
 * Copies a message into the publisher's buffer, waiting only if that is full. `header` may be NULL.
 *
 * On a topic that a table owns, the payload must be fields that fit the table. Any thread.
 */
enum tpo_status tpo_publish(const struct tpo_publisher *publisher,
                            const char *topic,
                            const struct tpo_value *payload,
                            const struct tpo_header *header,
                            int64_t timeout_ms);

/**
 * Waits until every message so far is on disk. After `TPO_TIMEOUT` they are still sent. Any thread.
 */
enum tpo_status tpo_flush(const struct tpo_publisher *publisher, int64_t timeout_ms);

/**
 * Fills in your `totals`. Any thread.
 */
enum tpo_status tpo_publisher_totals(const struct tpo_publisher *publisher,
                                     struct tpo_totals *totals);

/**
 * Gives the highest id that the dedup group had stored from an origin when the publisher first
 * connected, or `TPO_NOT_FOUND`. `topic` is NULL unless the group counts per topic.
 *
 * A group's only publisher can resume after it. One of several twins should resume after its own
 * `acknowledged_id`, since it may have ids that the others skipped. Any thread.
 */
enum tpo_status tpo_publisher_watermark(const struct tpo_publisher *publisher,
                                        const char *origin,
                                        const char *topic,
                                        uint64_t *id);

/**
 * Waits until every message is on disk, and frees the publisher, whatever the status.
 *
 * After a failure, `tpo_error_unknown` counts the messages that may be lost. To go on waiting
 * instead, call `tpo_flush` first. It does nothing with NULL. One thread.
 */
enum tpo_status tpo_publisher_close(struct tpo_publisher *publisher, int64_t timeout_ms);

/**
 * Looks up one of the stream's tables, as of the publisher's latest connection.
 *
 * Free it with `tpo_table_free`. Any thread.
 */
enum tpo_status tpo_table_open(const struct tpo_publisher *publisher,
                               const char *name,
                               struct tpo_table **out);

/**
 * Gives a column's place in a row, from 0. Any thread.
 */
enum tpo_status tpo_table_column(const struct tpo_table *table, const char *name, size_t *index);

/**
 * Frees a table, or does nothing with NULL. One thread.
 */
void tpo_table_free(struct tpo_table *table);

/**
 * As `tpo_publish`, for a row whose values are in the order of the table's columns. Any columns
 * beyond them are null. The topic is made from the row. Any thread.
 */
enum tpo_status tpo_publish_row(const struct tpo_publisher *publisher,
                                const struct tpo_table *table,
                                const struct tpo_value *values,
                                size_t count,
                                const struct tpo_header *header,
                                int64_t timeout_ms);

/**
 * Publishes each row of an Arrow record batch. If some do not fit their table, the others are still
 * published. After `TPO_TIMEOUT`, the publisher's totals say how many were.
 *
 * It takes `array` and releases it, whatever the status. You still own `schema`. Any thread.
 */
enum tpo_status tpo_publish_batch(const struct tpo_publisher *publisher,
                                  struct ArrowArray *array,
                                  const struct ArrowSchema *schema,
                                  const struct tpo_publish_batch_options *options,
                                  int64_t timeout_ms);

/**
 * As `tpo_subscribe`, but each event is a `TPO_EVENT_BATCH`. A table's columns have their declared
 * types. Any other field has the type of its values, so a later batch may have more columns.
 * A range of times that reaches days which only the archive still has gives `TPO_LOST`.
 *
 * End it with `tpo_reader_close`. Any thread.
 */
enum tpo_status tpo_read_batches(const struct tpo_client *client,
                                 const char *stream,
                                 const struct tpo_subscribe_options *range,
                                 const struct tpo_read_batches_options *options,
                                 int64_t timeout_ms,
                                 struct tpo_reader **out);

/**
 * Exports the current event's batch, as an array of structs, without copying it.
 *
 * You own `array` and `schema`, and must call the `release` of each. They outlive the reader. One thread.
 */
enum tpo_status tpo_take_batch(struct tpo_reader *reader,
                               struct ArrowArray *array,
                               struct ArrowSchema *schema);

/**
 * Connects to the bus of the first node that has one. End it with `tpo_bus_close`. Any thread.
 */
enum tpo_status tpo_bus_open(const struct tpo_client *client,
                             const struct tpo_bus_options *options,
                             int64_t timeout_ms,
                             struct tpo_bus **out);

/**
 * Copies a message into the send buffer, waiting only if that is full. `header` may be NULL. Any thread.
 */
enum tpo_status tpo_bus_publish(const struct tpo_bus *bus,
                                const char *subject,
                                const struct tpo_value *payload,
                                const struct tpo_header *header,
                                int64_t timeout_ms);

/**
 * Waits until the daemon has taken every message so far. Any thread.
 */
enum tpo_status tpo_bus_flush(const struct tpo_bus *bus, int64_t timeout_ms);

/**
 * Flushes, and frees the bus whatever the status. It does nothing with NULL. One thread.
 */
enum tpo_status tpo_bus_close(struct tpo_bus *bus, int64_t timeout_ms);

/**
 * Subscribes on the bus. The filters are in effect on return. With a `queue`, the reader is a member
 * of that queue group, and each message goes to just one member. Otherwise pass NULL.
 *
 * End it with `tpo_reader_close`. Any thread.
 */
enum tpo_status tpo_bus_subscribe(const struct tpo_bus *bus,
                                  const char *const *filters,
                                  size_t count,
                                  const char *queue,
                                  int64_t timeout_ms,
                                  struct tpo_reader **out);

/**
 * Adds filters to a reader from `tpo_bus_subscribe`. It ends the current event. One thread.
 */
enum tpo_status tpo_bus_add_filters(struct tpo_reader *reader,
                                    const char *const *filters,
                                    size_t count,
                                    int64_t timeout_ms);

/**
 * Removes the filters that are written just like these. It ends the current event. One thread.
 */
enum tpo_status tpo_bus_remove_filters(struct tpo_reader *reader,
                                       const char *const *filters,
                                       size_t count,
                                       int64_t timeout_ms);

/**
 * Sends a request, and gives a reader of its replies. That reader gives `TPO_END` once `timeout_ms`
 * has passed, or `TPO_NO_RESPONDERS` as soon as that is known. A request is never sent twice.
 *
 * End the reader with `tpo_reader_close`, after the first reply if one is enough. Any thread.
 */
enum tpo_status tpo_bus_request(const struct tpo_bus *bus,
                                const char *subject,
                                const struct tpo_value *payload,
                                int64_t timeout_ms,
                                struct tpo_reader **out);

/**
 * Replies to the reader's current message, or gives `TPO_NOT_FOUND` if that is no request.
 *
 * Any thread for `bus`, and one thread for `request`.
 */
enum tpo_status tpo_bus_reply(const struct tpo_bus *bus,
                              struct tpo_reader *request,
                              const struct tpo_value *payload,
                              int64_t timeout_ms);

/**
 * Gives the subject that replies to the current message are published to, for replying later.
 *
 * The reader owns the text, until it lends another. One thread.
 */
enum tpo_status tpo_reply_subject(struct tpo_reader *reader, const char **subject);

/**
 * Opens an inbox: a reader with a random subject of its own. End it with `tpo_reader_close`. Any thread.
 */
enum tpo_status tpo_bus_inbox(const struct tpo_bus *bus,
                              int64_t timeout_ms,
                              struct tpo_reader **out);

/**
 * Gives an inbox's subject, which is new after each `TPO_LOSS_RECONNECTED`.
 *
 * The reader owns the text, until it lends another. One thread.
 */
enum tpo_status tpo_inbox_subject(struct tpo_reader *reader, const char **subject);

/**
 * As `tpo_bus_publish`, for a request whose replies go to the inbox with that subject. Any thread.
 */
enum tpo_status tpo_bus_publish_with_reply(const struct tpo_bus *bus,
                                           const char *subject,
                                           const struct tpo_value *payload,
                                           const char *inbox,
                                           int64_t timeout_ms);

/**
 * Opens a certified sender of this name. End it with `tpo_sender_close`. Any thread.
 */
enum tpo_status tpo_sender_open(const struct tpo_bus *bus,
                                const char *name,
                                const struct tpo_sender_options *options,
                                int64_t timeout_ms,
                                struct tpo_sender **out);

/**
 * Copies a message into the sender's buffer, waiting only if that or its ledger is full. Unless
 * `number` is NULL, it gets the message's number in the ledger. Any thread.
 */
enum tpo_status tpo_sender_publish(const struct tpo_sender *sender,
                                   const char *subject,
                                   const struct tpo_value *payload,
                                   int64_t timeout_ms,
                                   uint64_t *number);

/**
 * Waits until every message so far is synced in the ledger. Any thread.
 */
enum tpo_status tpo_sender_flush(const struct tpo_sender *sender, int64_t timeout_ms);

/**
 * Waits until each registered listener has confirmed every message so far, or it has expired. Any thread.
 */
enum tpo_status tpo_sender_settle(const struct tpo_sender *sender,
                                  int64_t timeout_ms);

/**
 * Registers a listener for every message from now on, whether or not it is running. Any thread.
 */
enum tpo_status tpo_sender_add_listener(const struct tpo_sender *sender,
                                        const char *name,
                                        int64_t timeout_ms);

/**
 * Stops keeping messages for a listener. One that is running registers again. Any thread.
 */
enum tpo_status tpo_sender_remove_listener(const struct tpo_sender *sender,
                                           const char *name,
                                           int64_t timeout_ms);

/**
 * Gives a reader of the sender's notices, such as of registrations and expiries.
 *
 * End it with `tpo_reader_close`. Any thread.
 */
enum tpo_status tpo_sender_notices(const struct tpo_sender *sender, struct tpo_reader **out);

/**
 * Syncs and sends what has been published, and frees the sender whatever the status. It does not
 * wait for listeners. It does nothing with NULL. One thread.
 */
enum tpo_status tpo_sender_close(struct tpo_sender *sender, int64_t timeout_ms);

/**
 * Subscribes as the certified listener of this name. End it with `tpo_reader_close`. Any thread.
 */
enum tpo_status tpo_listener_open(const struct tpo_bus *bus,
                                  const char *name,
                                  const char *const *filters,
                                  size_t count,
                                  const struct tpo_listener_options *options,
                                  int64_t timeout_ms,
                                  struct tpo_reader **out);

/**
 * Confirms every message that a listener has given so far, and waits until that is synced. One thread.
 */
enum tpo_status tpo_confirm(struct tpo_reader *reader,
                            int64_t timeout_ms);

/**
 * Joins a fault-tolerant group. The reader says when to prepare, to start work and to stop.
 *
 * Leave with `tpo_reader_close`. Any thread.
 */
enum tpo_status tpo_group_join(const struct tpo_bus *bus,
                               const char *group,
                               const struct tpo_group_options *options,
                               int64_t timeout_ms,
                               struct tpo_reader **out);

/**
 * Says whether a member is active at this moment. Check it before each piece of work.
 *
 * Any thread, even while another waits in `tpo_next`.
 */
enum tpo_status tpo_group_is_active(const struct tpo_reader *member, bool *is_active);

/**
 * Changes a member's weight. One thread.
 */
enum tpo_status tpo_group_set_weight(struct tpo_reader *member, uint32_t weight);

/**
 * Watches a group without joining it. Each event is a `TPO_EVENT_MEMBERS`.
 *
 * End it with `tpo_reader_close`. Any thread.
 */
enum tpo_status tpo_group_monitor(const struct tpo_bus *bus,
                                  const char *group,
                                  int64_t timeout_ms,
                                  struct tpo_reader **out);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TPO_H */

#include "tpo_values.h"

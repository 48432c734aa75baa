// A board of last prices. It starts from each symbol's last trade, follows the stream, and prints the
// board every second. Ctrl-C prints it once more, and ends it.
//
//   tpo start examples/tables.yaml
//   board

#include <poll.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <cstdio>
#include <map>
#include <string>
#include <tpo.hpp>

struct Line {
  double price = 0;
  int64_t time = 0;
  long long volume = 0;
  long long trades = 0;
};

using Board = std::map<std::string, Line>;

static void apply(Board &board, tpo::reader &trades, const tpo_event &event) {
  if (event.kind == TPO_EVENT_RESET) board.clear();
  if (event.kind == TPO_EVENT_GAP) std::fprintf(stderr, "%.*s\n", TPO_STR_ARGS(event.text));
  if (event.kind != TPO_EVENT_MESSAGE) return;

  // The event is only lent, so the symbol is copied.
  Line &line = board[std::string(tpo::view(trades.field("sym", TPO_TEXT).value().as.str))];
  // A tick with which one twin fills the other's gap comes late, and must not set the price back.
  if (auto price = trades.field("price", TPO_DECIMAL); price && event.time >= line.time) {
    line.time = event.time;
    line.price = double(int64_t(price->as.decimal.low)) / std::pow(10, price->scale);
  }
  if (auto size = trades.field("size", TPO_INT)) line.volume += size->as.i64;
  line.trades++;
}

static void print(const Board &board) {
  std::printf("%-6s %10s %12s %8s\n", "SYM", "LAST", "VOLUME", "TRADES");
  for (const auto &[symbol, line] : board) {
    std::printf("%-6s %10.2f %12lld %8lld\n", symbol.c_str(), line.price, line.volume, line.trades);
  }
  std::fflush(stdout);
}

int main() try {
  const char *filters[] = {"trade.*"};
  auto options = tpo::options<tpo_subscribe_options>();
  options.filters = filters;
  options.filter_count = 1;
  // A screen that shows only prices would add TPO_CONFLATE, and never fall behind.
  options.start = TPO_START_SNAPSHOT;
  tpo::reader trades = tpo::client().subscribe("tick", &options, std::chrono::seconds(30));

  // One loop waits for the stream, a timer and Ctrl-C.
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGINT);
  sigprocmask(SIG_BLOCK, &stop, nullptr);
  pollfd sources[] = {{trades.fd(), POLLIN, 0},
                      {timerfd_create(CLOCK_MONOTONIC, 0), POLLIN, 0},
                      {signalfd(-1, &stop, 0), POLLIN, 0}};
  itimerspec each_second = {{1, 0}, {0, 1}};
  timerfd_settime(sources[1].fd, 0, &each_second, nullptr);

  Board board;
  while (poll(sources, 3, -1) > 0 && !sources[2].revents) {
    // The descriptor stays readable while there is more, so a burst cannot starve the timer.
    for (int taken = 0; taken < 10'000; taken++) {
      const tpo_event *event = trades.next(tpo::timeout(0));
      if (!event) break;
      apply(board, trades, *event);
    }
    uint64_t ticks;
    if (sources[1].revents && read(sources[1].fd, &ticks, sizeof ticks) > 0) print(board);
  }
  print(board);
} catch (const std::exception &error) {
  std::fprintf(stderr, "board: %s\n", error.what());
  return 1;
}

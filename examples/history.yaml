# The node for docs/guides/history.md: `tpo start examples/history.yaml`
streams:
  - name: tick
    roll: {at: "17:00", zone: America/New_York}
    archive: {path: ./hdb}
    retention: {age: 7d}
    tables:
      trade:
        columns: {time: timestamp, sym: symbol, price: "decimal(18,4)", size: int32}
      quote:
        columns: {time: timestamp, sym: symbol, bid: "decimal(18,4)", ask: "decimal(18,4)"}

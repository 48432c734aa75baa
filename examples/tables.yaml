# The node for table_rows.rs: `tpo start examples/tables.yaml`
streams:
  - name: tick
    tables:
      trade:
        topic: "trade.{sym}"
        columns: {time: timestamp, sym: symbol, price: "decimal(18,4)", size: int32}

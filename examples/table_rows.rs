//! Publishes a few rows of a table, and reads them back by the index of each column.
//!
//! With a node that has the table (`tpo start examples/tables.yaml`): `cargo run --example table_rows`

use tp_client::{Client, Decimal, Event, Fields, Start, Timestamp, topic_filter};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::from_env()?;
    let publisher = client.publisher("tick").connect().await?;
    let trade = publisher.table("trade")?;
    for (sym, cents, size) in [("BRK.B", 49_815, 100), ("IBM", 23_140, 300), ("BRK.B", 49_820, 200)]
    {
        // The cells are in the order of the columns. The topic and the time follow from them.
        let cells =
            [Timestamp::now().into(), sym.into(), Decimal::new(cents, 2)?.into(), size.into()];
        publisher.publish_row(&trade, &cells).await?;
    }
    publisher.close().await?;

    let filter = topic_filter(trade.topic(), &Fields::new().with("sym", "BRK.B"))?;
    let stored = client.subscriber("tick").filter(&filter).start(Start::Earliest).until_end(true);
    let mut subscriber = stored.connect().await?;
    let column = |name| trade.index_of(name).ok_or("the table lacks a column");
    let (price, size) = (column("price")?, column("size")?);
    while let Some(event) = subscriber.next().await? {
        if let Event::Message(message) = event
            && let Some(row) = message.row()
            && let Some((price, size)) = row.get(price).as_decimal().zip(row.get(size).as_i64())
        {
            println!("{} {size} at {price}", message.topic());
        }
    }
    Ok(())
}

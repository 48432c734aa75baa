//! Copies the rows of the table `t` from one stream to another, cell by cell.

use tp_client::{Client, Event, Start};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (client, streams) = (Client::from_env()?, Vec::from_iter(std::env::args().skip(1)));
    let stored = client.subscriber(&streams[0]).start(Start::Earliest).until_end(true);
    let (mut stored, copy) =
        (stored.connect().await?, client.publisher(&streams[1]).connect().await?);
    let table = copy.table("t")?;
    while let Some(event) = stored.next().await? {
        if let Event::Message(message) = event {
            let row = message.row().ok_or("a message is no row")?;
            let cells = Vec::from_iter((0..table.columns().len()).map(|index| row.get(index)));
            copy.publish_row(&table, &cells).await?;
        }
    }
    copy.close().await?;
    Ok(())
}

//! Subscribes to the trades of two syms on the port given, publishes 300 in every shape that kxkdb
//! can make, flushes, and prints the rows that the subscriber gets.

use kxkdb::ipc::{ConnectionMethod, K, QStream, Result};
use kxkdb::qattribute;

const SYMS: [&str; 3] = ["IBM", "BRK.B", "KO"];

fn call(function: &str, table: &str, argument: K) -> K {
    let function = K::new_string(function.into(), qattribute::NONE);
    K::new_compound_list(vec![function, K::new_symbol(table.into()), argument])
}

fn symbols(texts: impl IntoIterator<Item = &'static str>) -> K {
    K::new_symbol_list(texts.into_iter().map(String::from).collect(), qattribute::NONE)
}

fn columns(sizes: std::ops::Range<i32>) -> K {
    K::new_compound_list(vec![
        symbols(sizes.clone().map(|it| SYMS[it as usize % 3])),
        K::new_float_list(sizes.clone().map(|it| f64::from(it) / 4.0).collect(), qattribute::NONE),
        K::new_int_list(sizes.collect(), qattribute::NONE),
    ])
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let port = std::env::args().nth(1).and_then(|it| it.parse().ok()).expect("give the port");
    let connect = || QStream::connect(ConnectionMethod::TCP, "127.0.0.1", port, "kxkdb:");
    let (mut subscriber, mut feed) = (connect().await?, connect().await?);
    subscriber.send_sync_message(&call(".u.sub", "trade", symbols(["IBM", "BRK.B"]))).await?;

    for size in 0..100 {
        let (sym, price) = (SYMS[size as usize % 3].into(), f64::from(size) / 4.0);
        let row = vec![K::new_symbol(sym), K::new_float(price), K::new_int(size)];
        feed.send_async_message(&call(".u.upd", "trade", K::new_compound_list(row))).await?;
    }
    feed.send_async_message(&call(".u.upd", "trade", columns(100..200))).await?;
    let table = K::new_dictionary(symbols(["sym", "price", "size"]), columns(200..300))?.flip()?;
    feed.send_async_message(&call(".u.upd", "trade", table)).await?;
    println!("flushed: {}", feed.send_sync_message(&"").await?);

    let mut left = 200;
    while left > 0 {
        let (_, update) = subscriber.receive_message().await?;
        let table = &update.as_vec::<K>()?[2];
        let syms = table.get_column("sym")?.as_vec::<String>()?;
        let prices = table.get_column("price")?.as_vec::<f64>()?;
        for (index, size) in table.get_column("size")?.as_vec::<i32>()?.iter().enumerate() {
            println!("row: {} {:?} {size}", syms[index], prices[index]);
            left -= 1;
        }
    }
    Ok(())
}

//! Arrow record batches, in and out, from Rust.

use std::sync::Arc;

use tp_client::Fields;
use tp_client::arrow::array::cast::AsArray;
use tp_client::arrow::array::types::{Decimal128Type, Float64Type, Int64Type};
use tp_client::arrow::array::{ArrayRef, Float64Array, Int64Array, StringArray};
use tp_client::arrow::schema::DataType;
use tp_client::arrow::{
    BatchError, BatchPublisher, BatchReader, PublishOptions, ReadOptions, RecordBatch,
};

use super::*;

async fn reader(node: &Node, options: ReadOptions) -> BatchReader {
    let stored = client(node).subscriber("s").start(Start::Earliest).until_end(true);
    BatchReader::new(stored.connect().await.unwrap(), &options.header([])).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_goes_in_but_for_its_misfits_and_comes_out_in_the_declared_types() {
    let node = Node::start(&yaml(TRADE, ""));
    let empty = reader(&node, ReadOptions::new()).await.read_all().await.unwrap();
    assert_eq!(empty.schema().field(2).data_type(), &DataType::Decimal128(18, 4));

    let publisher = client(&node).publisher("s").connect().await.unwrap();
    let prices = [Some(1.5), Some(0.00001), None, Some(f64::NAN), Some(2.25)];
    let batch = RecordBatch::try_from_iter([
        ("price", Arc::new(Float64Array::from_iter(prices)) as ArrayRef),
        ("sym", Arc::new(StringArray::from_iter_values(["F"; 5]))),
        ("size", Arc::new(Int64Array::from_iter_values(0..5))),
    ]);
    let mut batches = BatchPublisher::new(&publisher, PublishOptions::new().topic("trade"));
    let Err(BatchError::Misfits { rows, reason, .. }) = batches.publish(&batch.unwrap()).await
    else {
        panic!()
    };
    assert!(rows == [1, 3] && reason.contains(r#"column "price": 1e-5"#), "{rows:?} {reason}");
    publisher.close().await.unwrap();

    let (mut reader, mut prices) = (reader(&node, ReadOptions::new().rows(2)).await, Vec::new());
    while let Some(batch) = reader.next().await.unwrap() {
        assert_eq!(batch.schema(), empty.schema());
        prices.push(Vec::from_iter(batch.column(2).as_primitive::<Decimal128Type>()));
    }
    assert_eq!(prices, [vec![Some(15_000), None], vec![Some(22_500)]]);
}

#[tokio::test(flavor = "multi_thread")]
async fn earlier_fields_and_other_tables_share_a_column_where_nothing_is_lost() {
    let node = Node::start("streams: [{name: s}]");
    let publisher = client(&node).publisher("s").connect().await.unwrap();
    let send = async |topic, price: f64, size: i64| {
        publisher
            .publish(topic, &Fields::new().with("price", price).with("size", size))
            .await
            .unwrap();
        publisher.flush().await.unwrap();
    };
    send("a", 1.5, 1).await;
    let tables = "a: {columns: {price: 'decimal(4,1)', size: int8}}, b: {columns: {price: 'decimal(4,3)', size: uint32}}";
    reload(&node, &format!("streams: [{{name: s, tables: {{{tables}}}}}]"));
    send("a", 100.5, -1).await;
    send("b", 0.125, u32::MAX.into()).await;
    let batch = reader(&node, ReadOptions::new()).await.read_all().await.unwrap();
    assert_eq!(batch.column(0).data_type(), &DataType::Decimal128(6, 3));
    assert_eq!(batch.column(0).as_primitive::<Decimal128Type>().values(), &[1500, 100_500, 125]);
    assert_eq!(batch.column(1).as_primitive::<Int64Type>().values(), &[1, -1, u32::MAX.into()]);

    send("c", 0.0001, 1 << 40).await;
    send("a", 2.5, 3).await;
    let batch = reader(&node, ReadOptions::new()).await.read_all().await.unwrap();
    let prices = [1.5, 100.5, 0.125, 0.0001, 2.5];
    assert_eq!(batch.column(0).as_primitive::<Float64Type>().values(), &prices);
    assert_eq!(batch.column(1).as_primitive::<Int64Type>().values()[3..], [1 << 40, 3]);

    publisher.publish("c", &Fields::new().with("price", "high")).await.unwrap();
    send("b", 0.25, 4).await;
    let batch = reader(&node, ReadOptions::new()).await.read_all().await.unwrap();
    let prices = Vec::from_iter(batch.column(0).as_string::<i64>().iter().flatten());
    assert_eq!(prices[4..], ["2.5", r#""high""#, r#"{"$decimal":"0.250"}"#]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_batch_for_a_table_waits_until_the_publisher_knows_the_tables() {
    let node = Node::start("streams: []");
    let publisher = client(&node).publisher("s").connect_lazily().unwrap();
    let syms = Arc::new(StringArray::from_iter_values(["F"])) as ArrayRef;
    let batch = RecordBatch::try_from_iter([("sym", syms)]).unwrap();
    let mut batches = BatchPublisher::new(&publisher, PublishOptions::new().topic("trade"));
    let declare = async { reload(&node, &yaml(TRADE, "")) };
    tokio::join!(batches.publish(&batch), declare).0.unwrap();
    publisher.close().await.unwrap();
    assert_eq!(next_message(&mut follow(&node).await).await.topic(), "trade.F");
}

#[tokio::test(flavor = "multi_thread")]
async fn long_runs_of_a_table_line_up_with_the_messages_between_them() {
    let node = Node::start(&yaml("a: int64, b: symbol", ""));
    let publisher = client(&node).publisher("s").connect().await.unwrap();
    let (table, has_row) = (publisher.table("trade").unwrap(), |it: i64| it % 30_000 != 29_999);
    for number in 0..100_000 {
        match has_row(number) {
            true => publisher.publish_row(&table, &[number.into()]).await.unwrap(),
            false => publisher.publish("news", "text").await.unwrap(),
        }
    }
    publisher.close().await.unwrap();
    let batch = reader(&node, ReadOptions::new()).await.read_all().await.unwrap();
    let numbers = (0..100_000).map(|it| has_row(it).then_some(it));
    assert!(batch.column(0).as_primitive::<Int64Type>().iter().eq(numbers));
    assert_eq!(batch.column(1).null_count(), 100_000);
}

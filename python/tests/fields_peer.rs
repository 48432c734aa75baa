//! Publishes a field of every type on `FROM.RUST`, and fails unless the same comes on `FROM.PYTHON`.

use tp_client::{Client, Date, Event, Fields, Start, Timespan, Timestamp, Uuid, Value};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let times = [i64::MIN, -1, 1_768_469_400_000_000_001, i64::MAX].map(Timestamp::from_nanos);
    let floats = [1.0, -0.0, 5e-324, f64::INFINITY];
    let decimals = ["231.4500".parse()?, format!("-{}", "9".repeat(38)).parse()?];
    let fields = Fields::new()
        .with("null", Value::Null)
        .with("bool", true)
        .with("int", i64::MIN)
        .with("uint", u64::MAX)
        .with("floats", floats.map(Value::from).to_vec())
        .with("text", "é\0😀")
        .with("bytes", vec![0u8, 255])
        .with("times", times.map(Value::from).to_vec())
        .with("decimals", decimals.map(Value::Decimal).to_vec())
        .with("dates", vec![Value::Date(Date::MIN), Value::Date(Date::MAX)])
        .with("span", Timespan::from_nanos(-1))
        .with("uuid", Uuid::from_u128(7))
        .with("nested", Fields::new().with("z", Vec::<Value>::new()).with("a", Fields::new()));
    let mut sent = Vec::new();
    fields.encode_into(&mut sent)?;

    let client = Client::from_env()?;
    let publisher = client.publisher("s").connect().await?;
    publisher.publish("FROM.RUST", &fields).await?;
    publisher.close().await?;
    let answers = client.subscriber("s").filter("FROM.PYTHON").start(Start::Earliest);
    let mut answers = answers.connect().await?;
    loop {
        if let Some(Event::Message(answer)) = answers.next().await? {
            assert_eq!((answer.fields()?, answer.payload()), (fields, &sent[..]));
            return Ok(());
        }
    }
}

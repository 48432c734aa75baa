//! Gives messages, topics, tables and days the JSON forms that the command and the HTTP routes share.

use std::io::{self, Write};

use serde_json::{Value, json};
use tp_table::MessageHeader;
use tp_table::print::{Content, MessageView, write_escaped_json};

use crate::{Column, Day, Message, Table, Topic};

pub fn view(message: &Message) -> MessageView<'_> {
    let (position, time, topic) = (Some(message.position().get()), message.time(), message.topic());
    let payload = || Content::Payload(message.encoding(), message.payload());
    MessageView {
        header: MessageHeader { position, time, topic },
        origin: message.origin(),
        id: message.id(),
        logged: Some(message.logged()),
        reply_subject: None,
        content: message.row().map_or_else(payload, Content::Row),
    }
}

/// There can be millions of topics, so each is written by itself.
pub fn write_topic(out: &mut impl Write, topic: &Topic) -> io::Result<()> {
    let Topic { name, messages, position, time } = topic;
    out.write_all(br#"{"topic":"#)?;
    write_escaped_json(out, &json!(name).to_string())?;
    write!(out, r#","messages":{messages},"position":{position},"time":"{time}"}}"#)
}

pub fn tables(tables: &[Table]) -> Value {
    let column = |it: &Column| json!({"name": it.name(), "type": it.kind().to_string()});
    let table = |table: &Table| {
        let columns = Value::from_iter(table.columns().iter().map(column));
        json!({"name": table.name(), "topic": table.topic(), "columns": columns})
    };
    json!({"tables": Value::from_iter(tables.iter().map(table))})
}

/// If they are `all` the days, each also says whether the log has it.
pub fn days(days: &[Day], all: bool) -> Value {
    let day = |day: &Day| {
        let mut object = json!({
            "date": day.date.map(|date| date.to_string()),
            "first": day.positions.start.get(),
            "last": day.positions.end.before(),
            "archived": day.is_archived,
        });
        if all {
            object["inLog"] = day.is_in_log.into();
        }
        object
    };
    json!({"days": Value::from_iter(days.iter().map(day))})
}

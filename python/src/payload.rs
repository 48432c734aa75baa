//! Encodes Python objects as message payloads, and decodes payloads to Python objects. The built-in
//! types are handled here, and `tpo/_values.py` converts any other to one of them.

use std::borrow::Cow;

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyType};
use tp_client::{
    Date, Encoding, Fields, FieldsError, Header, Payload, Timespan, Timestamp, Uuid, Value,
};
use tp_proto::fields::{Field, MAX_DEPTH, Reader, Writer};

use crate::error::CallError;
use crate::shutdown::in_python;

fn timestamp_class(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    CLASS.import(py, "tpo._values", "Timestamp")
}

pub fn timestamp(py: Python<'_>, time: Timestamp) -> PyResult<Bound<'_, PyAny>> {
    in_python(py, || timestamp_class(py)?.call1((time.as_nanos(),)))
}

/// Any time that `Timestamp.of` takes.
pub struct Time(pub Timestamp);

impl FromPyObject<'_, '_> for Time {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let py = object.py();
        let nanos =
            in_python(py, || timestamp_class(py)?.call_method1("of", (object,))?.getattr("nanos"));
        Ok(Self(Timestamp::from_nanos(nanos?.extract()?)))
    }
}

pub struct MessageId(pub u64);

impl FromPyObject<'_, '_> for MessageId {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let invalid = |_| CallError::invalid("an id must be an int from 0 to 2**64 - 1");
        Ok(Self(object.extract().map_err(invalid)?))
    }
}

/// A message that is about to be published.
pub struct Outgoing<'a> {
    pub topic: Cow<'a, str>,
    encoding: Encoding,
    bytes: Cow<'a, [u8]>,
    origin: Option<Cow<'a, str>>,
    id: Option<u64>,
    pub time: Option<Timestamp>,
}

impl<'a> Outgoing<'a> {
    #[inline]
    pub fn new(topic: &'a str, payload: &'a Bound<'_, PyAny>) -> Result<Self, CallError> {
        let (encoding, bytes) = if let Ok(bytes) = payload.cast::<PyBytes>() {
            (Encoding::RAW, bytes.as_bytes().into())
        } else if let Ok(text) = payload.cast::<PyString>() {
            (Encoding::TEXT, text.to_str().map_err(EncodeError::from)?.as_bytes().into())
        } else if let Ok(fields) = payload.cast_exact::<PyDict>() {
            (Encoding::FIELDS, encode(fields)?.into())
        } else {
            match value(payload, 0)? {
                Value::Bytes(bytes) => (Encoding::RAW, bytes.into()),
                Value::Fields(fields) => {
                    let mut bytes = Vec::new();
                    fields.encode_into(&mut bytes).map_err(EncodeError::from)?;
                    (Encoding::FIELDS, bytes.into())
                }
                _ => return Err(EncodeError::new("it must be a dict, a str or bytes").into()),
            }
        };
        Ok(Self { topic: topic.into(), encoding, bytes, origin: None, id: None, time: None })
    }

    #[inline]
    pub fn with(self, origin: Option<&'a str>, id: Option<MessageId>, time: Option<Time>) -> Self {
        let (id, time) = (id.map(|it| it.0), time.map(|it| it.0));
        Self { origin: origin.map(Cow::from), id, time, ..self }
    }

    pub fn into_owned(self) -> Outgoing<'static> {
        let Self { topic, encoding, bytes, origin, id, time } = self;
        let (topic, bytes) = (topic.into_owned().into(), bytes.into_owned().into());
        let origin = origin.map(|it| it.into_owned().into());
        Outgoing { topic, encoding, bytes, origin, id, time }
    }

    #[inline]
    pub fn payload(&self) -> Payload<'_> {
        Payload::encoded(self.encoding, &self.bytes)
    }

    #[inline]
    pub fn header(&self) -> Header<'_> {
        header(self.origin.as_deref(), self.id, self.time)
    }
}

#[inline]
pub fn header(origin: Option<&str>, id: Option<u64>, time: Option<Timestamp>) -> Header<'_> {
    let header = origin.map_or(Header::new(), |origin| Header::new().origin(origin));
    let header = id.map_or(header, |id| header.id(id));
    time.map_or(header, |time| header.time(time))
}

/// A value that no field can hold, and its path within the payload.
struct EncodeError {
    path: String,
    cause: PyErr,
}

impl EncodeError {
    fn new(cause: impl ToString) -> Self {
        PyValueError::new_err(cause.to_string()).into()
    }

    fn within(self, step: std::fmt::Arguments<'_>) -> Self {
        Self { path: format!("{step}{}", self.path), ..self }
    }
}

impl From<PyErr> for EncodeError {
    fn from(cause: PyErr) -> Self {
        Self { path: String::new(), cause }
    }
}

impl From<FieldsError> for EncodeError {
    fn from(error: FieldsError) -> Self {
        Self::new(error)
    }
}

impl From<EncodeError> for CallError {
    fn from(EncodeError { path, cause }: EncodeError) -> Self {
        Python::attach(|py| {
            if !cause.is_instance_of::<PyValueError>(py) && !cause.is_instance_of::<PyTypeError>(py)
            {
                return cause.into();
            }
            let what =
                path.strip_prefix('.').map_or("the payload".into(), |it| format!("field '{it}'"));
            Self::Binding("Unencodable", format!("cannot encode {what}: {}", cause.value(py)))
        })
    }
}

fn encode(fields: &Bound<'_, PyDict>) -> Result<Vec<u8>, EncodeError> {
    // Converting a value can run any code, which could change the dict.
    let (items, mut bytes) = (Vec::from_iter(fields), Vec::with_capacity(256));
    let mut out = Writer::new(&mut bytes, items.len());
    for (name, item) in &items {
        let name = key(name)?;
        out.text(name);
        let written = match item.cast::<PyString>() {
            Ok(text) => text.to_str().map(|text| out.text(text)).map_err(EncodeError::from),
            Err(_) => value(item, 1).and_then(|value| Ok(out.value(&value)?)),
        };
        written.map_err(|it| it.within(format_args!(".{name}")))?;
    }
    Ok(bytes)
}

pub fn fields(dict: &Bound<'_, PyDict>) -> Result<Fields, CallError> {
    Fields::decode(&encode(dict)?).map_err(CallError::invalid)
}

fn key<'a>(name: &'a Bound<'_, PyAny>) -> Result<&'a str, EncodeError> {
    let unencodable = |_| EncodeError::new(format_args!("the key {name:?} is not a str"));
    Ok(name.cast::<PyString>().map_err(unencodable)?.to_str()?)
}

/// `depth` counts the lists and dicts around it.
fn value(object: &Bound<'_, PyAny>, depth: usize) -> Result<Value, EncodeError> {
    static PLAIN: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    if let Some(value) = built_in(object, depth)? {
        return Ok(value);
    }
    let py = object.py();
    let plain = in_python(py, || PLAIN.import(py, "tpo._values", "plain")?.call1((object,)))?;
    built_in(&plain, depth)?
        .ok_or_else(|| EncodeError::new(format_args!("no field can hold {object:?}")))
}

fn built_in(object: &Bound<'_, PyAny>, depth: usize) -> Result<Option<Value>, EncodeError> {
    let deeper = || (depth < MAX_DEPTH).then_some(depth + 1).ok_or(FieldsError::TooDeep);
    Ok(Some(if let Ok(flag) = object.cast::<PyBool>() {
        flag.is_true().into()
    } else if object.is_instance_of::<PyInt>() {
        let value = object.extract().map(Value::Int).or_else(|_| object.extract().map(Value::UInt));
        value.map_err(|_| EncodeError::new("the int does not fit in 64 bits; send it as a str"))?
    } else if let Ok(float) = object.cast::<PyFloat>() {
        float.value().into()
    } else if object.is_none() {
        Value::Null
    } else if let Ok(text) = object.cast::<PyString>() {
        text.to_str()?.into()
    } else if let Ok(bytes) = object.cast::<PyBytes>() {
        bytes.as_bytes().into()
    } else if object.is_exact_instance(timestamp_class(object.py())?) {
        Timestamp::from_nanos(object.getattr(pyo3::intern!(object.py(), "_nanos"))?.extract()?)
            .into()
    } else if let Ok(list) = object.cast::<PyList>() {
        let depth = deeper()?;
        let item =
            |(index, it)| value(&it, depth).map_err(|it| it.within(format_args!("[{index}]")));
        Value::List(list.iter().enumerate().map(item).collect::<Result<_, _>>()?)
    } else if let Ok(dict) = object.cast_exact::<PyDict>() {
        let depth = deeper()?;
        let item = |(name, it)| {
            let name = key(&name)?.to_owned();
            let value = value(&it, depth).map_err(|it| it.within(format_args!(".{name}")))?;
            Ok((name, value))
        };
        Value::Fields(
            Vec::from_iter(dict).into_iter().map(item).collect::<Result<_, EncodeError>>()?,
        )
    } else if object.is_exact_instance(tagged_class(object.py())?) {
        untag(&object.getattr("tag")?.extract::<String>()?, &object.getattr("value")?)?
    } else {
        return Ok(None);
    }))
}

fn tagged_class(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    CLASS.import(py, "tpo._tagged", "Tagged")
}

/// Reads a `Tagged`, whose forms `tpo/_tagged.py` describes.
fn untag(tag: &str, value: &Bound<'_, PyAny>) -> Result<Value, EncodeError> {
    let too_long = |_| EncodeError::new("a timespan must be under 292 years");
    Ok(match tag {
        "decimal" => Value::Decimal(value.extract::<String>()?.parse().map_err(EncodeError::new)?),
        "date" => Date::from_days(value.extract()?).into(),
        "timespan" => Timespan::from_nanos(value.extract().map_err(too_long)?).into(),
        _ => Uuid::from_u128(value.extract()?).into(),
    })
}

fn tagged<'py>(
    py: Python<'py>,
    tag: &str,
    value: impl IntoPyObject<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    static UNTAG: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    in_python(py, || UNTAG.import(py, "tpo._tagged", "untag")?.call1((tag, value)))
}

/// Raw bytes, and any encoding that this version does not know, are given as they are.
pub fn decode<'py>(
    py: Python<'py>,
    encoding: Encoding,
    bytes: &[u8],
) -> Result<Bound<'py, PyAny>, CallError> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        CallError::invalid(format_args!("{cause}; `raw` has its bytes"))
    };
    match encoding {
        Encoding::TEXT => {
            Ok(PyString::new(py, str::from_utf8(bytes).map_err(|it| unreadable(&it))?).into_any())
        }
        Encoding::FIELDS => {
            let (dict, mut fields) =
                (PyDict::new(py), Reader::new(bytes).map_err(|it| unreadable(&it))?);
            while let Some((name, field)) = fields.read().map_err(|it| unreadable(&it))? {
                match field {
                    Field::Text(text) => dict.set_item(name, text)?,
                    Field::Other(value) => dict.set_item(name, object(py, &value)?)?,
                }
            }
            Ok(dict.into_any())
        }
        _ => Ok(PyBytes::new(py, bytes).into_any()),
    }
}

fn object<'py>(py: Python<'py>, value: &Value) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Value::Bool(value) => value.into_bound_py_any(py),
        Value::Int(value) => value.into_bound_py_any(py),
        Value::UInt(value) => value.into_bound_py_any(py),
        Value::Float(value) => value.into_bound_py_any(py),
        Value::Text(value) => value.into_bound_py_any(py),
        Value::Bytes(value) => Ok(PyBytes::new(py, value).into_any()),
        Value::Timestamp(value) => timestamp(py, *value),
        Value::Decimal(value) => tagged(py, "decimal", value.to_string()),
        Value::Date(value) => tagged(py, "date", value.finite().as_days()),
        Value::Timespan(value) => tagged(py, "timespan", value.as_nanos()),
        Value::Uuid(value) => tagged(py, "uuid", value.as_u128()),
        Value::List(all) => {
            all.iter().map(|it| object(py, it)).collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
        Value::Fields(fields) => {
            let dict = PyDict::new(py);
            fields.iter().try_for_each(|(name, it)| dict.set_item(name, object(py, it)?))?;
            Ok(dict.into_any())
        }
        _ => Ok(py.None().into_bound(py)),
    }
}

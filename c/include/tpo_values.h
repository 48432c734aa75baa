/* Makes values for libtpo. tpo.h includes this. No value owns or copies what it points to, and any
 * thread may call these. */

#ifndef TPO_VALUES_H
#define TPO_VALUES_H

#include "tpo.h"

/* The arguments for printf's "%.*s". */
#define TPO_STR_ARGS(str) (int)(str).size, (str).data

/* A NULL `text` is refused by the call that the result is passed to. */
static inline tpo_str tpo_str_of(const char *text) {
  tpo_str str;
  str.data = text;
  str.size = text ? strlen(text) : 1;
  return str;
}

static inline tpo_value tpo_value_of(tpo_type type, int64_t number) {
  tpo_value value;
  memset(&value, 0, sizeof value);
  value.type = type;
  value.as.i64 = number;
  return value;
}

static inline tpo_value tpo_null(void) { return tpo_value_of(TPO_NULL, 0); }
static inline tpo_value tpo_bool(bool truth) { return tpo_value_of(TPO_BOOL, truth); }
static inline tpo_value tpo_int(int64_t number) { return tpo_value_of(TPO_INT, number); }
static inline tpo_value tpo_uint(uint64_t number) { return tpo_value_of(TPO_UINT, (int64_t)number); }
static inline tpo_value tpo_timestamp(int64_t nanos) { return tpo_value_of(TPO_TIMESTAMP, nanos); }
static inline tpo_value tpo_timespan(int64_t nanos) { return tpo_value_of(TPO_TIMESPAN, nanos); }
static inline tpo_value tpo_date(int64_t days) { return tpo_value_of(TPO_DATE, days); }

static inline tpo_value tpo_float(double number) {
  tpo_value value = tpo_value_of(TPO_FLOAT, 0);
  value.as.f64 = number;
  return value;
}

/* 231.45 is tpo_decimal(23145, 2). */
static inline tpo_value tpo_decimal(int64_t units, uint32_t scale) {
  tpo_value value = tpo_value_of(TPO_DECIMAL, 0);
  value.scale = scale;
  value.as.decimal.low = (uint64_t)units;
  value.as.decimal.high = units < 0 ? -1 : 0;
  return value;
}

static inline tpo_value tpo_bytes(const void *data, size_t size) {
  tpo_value value = tpo_value_of(TPO_BYTES, 0);
  value.as.str.data = (const char *)data;
  value.as.str.size = size;
  return value;
}

static inline tpo_value tpo_text_sized(const char *text, size_t size) {
  tpo_value value = tpo_bytes(text, size);
  value.type = TPO_TEXT;
  return value;
}

static inline tpo_value tpo_text(const char *text) {
  return tpo_text_sized(text, tpo_str_of(text).size);
}

static inline tpo_value tpo_list(const tpo_value *items, size_t count) {
  tpo_value value = tpo_value_of(TPO_LIST, 0);
  value.as.list.items = items;
  value.as.list.count = count;
  return value;
}

static inline tpo_value tpo_fields(const tpo_field *items, size_t count) {
  tpo_value value = tpo_value_of(TPO_FIELDS, 0);
  value.as.fields.items = items;
  value.as.fields.count = count;
  return value;
}

static inline tpo_field tpo_named(const char *name, tpo_value value) {
  tpo_field field;
  field.name = tpo_str_of(name);
  field.value = value;
  return field;
}

#endif

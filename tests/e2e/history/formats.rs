//! `tpo sub --format parquet`. The Python tests read it and `arrow` with other libraries.

use super::*;

#[test]
fn parquet_output_has_a_tables_columns_even_with_no_rows() {
    let node = Node::start("streams: [{name: s, tables: {t: {columns: {n: int32}}}}]");
    let export = ["sub", "s", "--from", "earliest", "--until-end", "--format", "parquet"];
    let path = folder(&node);
    for rows in [0, 3] {
        fs::write(&path, node.run(&export).stdout).unwrap();
        let file = ParquetRecordBatchReaderBuilder::try_new(File::open(&path).unwrap()).unwrap();
        assert_eq!(file.metadata().file_metadata().num_rows(), rows);
        assert_eq!(file.schema().field(5).name(), "n");
        node.run_with_input(&["import", "s", "--table", "t"], b"n\n1\n2\n3\n").success();
    }
    node.run(&[&export[..], &["--name", "rdb"]].concat()).failure(2, &["--format arrow"]);
}

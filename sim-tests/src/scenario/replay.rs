//! Requests recorded in a CSV file.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::values::{Micros, Time};
use super::{MAX_REQUESTS, read_text};
use crate::history::Call;

const COLUMNS: [&str; 6] = ["time", "edge", "service", "api", "dimensions", "cost"];
const REQUIRED_COLUMNS: usize = 3;
const MAX_FILE_BYTES: u64 = 512 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// Since the earliest row.
    pub at: Micros,
    /// Edges are numbered from 0 in the order of their names.
    pub edge: usize,
    pub call: Call,
}

pub fn read(path: &Path) -> Result<Vec<Row>> {
    parse(&read_text(path, MAX_FILE_BYTES)?).with_context(|| path.display().to_string())
}

fn parse(text: &str) -> Result<Vec<Row>> {
    let mut reader =
        csv::ReaderBuilder::new().trim(csv::Trim::All).flexible(true).from_reader(text.as_bytes());
    let header: Vec<String> = reader.headers()?.iter().map(str::to_lowercase).collect();
    let advice =
        format!("the first line must name columns among {}, separated by commas", COLUMNS.join(", "));
    for (index, name) in header.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
        ensure!(COLUMNS.contains(&name.as_str()), "unknown column {name:?}; {advice}");
        ensure!(!header[..index].contains(name), "the column {name:?} appears twice");
    }
    let columns = COLUMNS.map(|name| header.iter().position(|column| column == name));
    if let Some(missing) = columns[..REQUIRED_COLUMNS].iter().position(Option::is_none) {
        bail!("there is no column {:?}; {advice}", COLUMNS[missing]);
    }

    let mut rows = Vec::new();
    let mut dated = None;
    for record in reader.records() {
        let record = record?;
        if record.iter().all(str::is_empty) {
            continue;
        }
        let line = record.position().map_or(0, csv::Position::line);
        let [time, edge, service, api, dimensions, cost] =
            columns.map(|column| column.and_then(|column| record.get(column)).unwrap_or(""));
        let mut row = || {
            let unnamed = |(index, cell): (usize, &str)| {
                !cell.is_empty() && header.get(index).is_none_or(String::is_empty)
            };
            ensure!(
                !record.iter().enumerate().any(unnamed),
                "a value has no column; quote values that hold commas"
            );
            ensure!(!edge.is_empty() && !service.is_empty(), "`edge` and `service` must not be empty");
            let (at, is_date) = parse_time(time)?;
            ensure!(*dated.get_or_insert(is_date) == is_date, "the file mixes dates with seconds");
            let cost = match cost {
                "" => 1,
                cost => {
                    cost.parse::<u32>().map_err(|_| anyhow!("the cost {cost:?} is not a whole number"))?
                }
            };
            let dimensions = parse_dimensions(dimensions)?;
            let call = Call {
                service: service.into(),
                api: api.into(),
                dimensions,
                cost: cost.into(),
                ..Call::default()
            };
            Ok((at, edge.to_owned(), call))
        };
        rows.push(row().with_context(|| format!("line {line}"))?);
        ensure!(rows.len() <= MAX_REQUESTS, "it has over {MAX_REQUESTS} rows");
    }

    let earliest = rows.iter().map(|row| row.0).min().context("it has no rows")?;
    // Shorter names first, so that edge-2 comes before edge-10.
    let mut edges: BTreeMap<_, _> = rows.iter().map(|row| ((row.1.len(), row.1.clone()), 0)).collect();
    edges.values_mut().enumerate().for_each(|(index, number)| *number = index);
    let rows = rows.into_iter();
    Ok(rows
        .map(|(at, edge, call)| Row { at: at.abs_diff(earliest), edge: edges[&(edge.len(), edge)], call })
        .collect())
}

/// Microseconds, and whether they come from a date.
fn parse_time(text: &str) -> Result<(i64, bool)> {
    if let Some(seconds) = text.parse::<f64>().ok().filter(|seconds| (0.0..1e11).contains(seconds)) {
        Ok(((seconds * 1e6).round() as i64, false))
    } else if let Ok(Time(time)) = text.parse() {
        Ok((time as i64, false))
    } else if let Ok(date) = text.parse::<jiff::Timestamp>() {
        Ok((date.as_microsecond(), true))
    } else {
        bail!("the time {text:?} is neither seconds, like 1.25, nor RFC 3339, like 2027-01-31T12:00:01.25Z")
    }
}

fn parse_dimensions(text: &str) -> Result<Vec<(String, String)>> {
    let pairs = text.split(';').map(str::trim).filter(|pair| !pair.is_empty());
    pairs
        .map(|pair| match pair.split_once('=') {
            Some((name, value)) if !(value.contains(' ') && value.contains('=')) => {
                Ok((name.trim().into(), value.trim().into()))
            }
            _ => bail!("the dimensions {text:?} are not written like tenant=contoso;user=ann"),
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str =
        "time,edge,service,api,dimensions\n1.5,web-10,a,GET /x,tenant=t;user=u\n1,web-2,a,,\n";

    #[test]
    fn times_count_from_the_earliest_row_and_edges_go_by_name() {
        let rows = parse(CLEAN).unwrap();
        assert_eq!(rows.iter().map(|row| (row.at, row.edge)).collect::<Vec<_>>(), [(500_000, 1), (0, 0)]);
        assert_eq!(rows[0].call.dimensions, [("tenant".into(), "t".into()), ("user".into(), "u".into())]);
    }

    #[test]
    fn a_spreadsheet_export_reads_the_same() {
        let saved = "\u{feff}Edge, Time ,Service,API,Dimensions,\r\n\
            web-10,2027-01-01T00:00:01.5Z,a,\"GET /x\",tenant=t; user=u,\r\n,,,,,\r\nweb-2,2027-01-01 01:00:01+01:00,a\r\n";
        assert_eq!(parse(saved).unwrap(), parse(CLEAN).unwrap());
    }

    #[test]
    fn errors_name_the_line_and_the_cause() {
        let error = |text| format!("{:#}", parse(text).unwrap_err());
        assert!(error("time;edge;service\n").contains("separated by commas"));
        assert!(error("time,edge,service\n1,e,a\nsoon,e,a\n").starts_with("line 3: the time \"soon\""));
        assert!(error("time,edge,service\n1,5,e,a\n").contains("a value has no column"));
        assert!(error("time,edge,service\n").contains("no rows"));
    }
}

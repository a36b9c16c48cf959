//! A Markdown table that is printed row by row, as its figures come.

use serde_json::{Map, Value};

const NAME_WIDTH: usize = 24;
const LEAST_WIDTH: usize = 8;

pub struct Table {
    /// Each with its number of decimals.
    columns: Vec<(String, usize)>,
}

impl Table {
    pub fn new(columns: impl IntoIterator<Item = (impl ToString, usize)>) -> Self {
        let table = Self {
            columns: columns
                .into_iter()
                .map(|(name, decimals)| (name.to_string(), decimals))
                .collect(),
        };
        table.line("", |_, (name, _)| name.clone());
        table.line("---", |_, _| "---:".into());
        table
    }

    fn line(&self, name: &str, cell: impl Fn(usize, &(String, usize)) -> String) {
        print!("| {name:NAME_WIDTH$} |");
        for (index, column) in self.columns.iter().enumerate() {
            print!(" {:>1$} |", cell(index, column), column.0.len().max(LEAST_WIDTH));
        }
        println!();
    }

    /// Also gives the row as JSON.
    pub fn row(&self, name: &str, figures: &[f64]) -> Value {
        self.line(name, |index, (_, decimals)| format!("{:.decimals$}", figures[index]));
        let fields = self
            .columns
            .iter()
            .zip(figures)
            .map(|((column, _), figure)| (column.clone(), Value::from(*figure)));
        fields.chain([("name".into(), name.into())]).collect::<Map<_, _>>().into()
    }
}

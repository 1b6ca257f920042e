//! One scrape of a metrics endpoint.

/// The text of a scrape.
#[derive(Clone, Debug)]
pub struct Metrics(pub String);

impl Metrics {
    /// The sum of the series that match a selector such as `name` or `name{a="x",b="y"}`, or `None`
    /// if none does. Labels that the selector leaves out may have any value.
    pub fn get(&self, selector: &str) -> Option<f64> {
        let (name, wanted) = split(selector);
        let samples = self.samples().filter(|(series, _)| {
            let (found, labels) = split(series);
            found == name && wanted.iter().all(|label| labels.contains(label))
        });
        samples.map(|(_, value)| value).reduce(|sum, value| sum + value)
    }

    /// Every series, with its labels, and its value.
    pub fn samples(&self) -> impl Iterator<Item = (&str, f64)> {
        self.0.lines().filter(|line| !line.starts_with('#')).filter_map(|line| {
            let (series, value) = line.rsplit_once(' ')?;
            Some((series, value.parse().ok()?))
        })
    }
}

fn split(series: &str) -> (&str, Vec<&str>) {
    let (name, labels) = series.split_once('{').unwrap_or((series, ""));
    let labels = labels.trim_end_matches('}').split(',').map(str::trim);
    (name, labels.filter(|label| !label.is_empty()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_sums_the_series_it_matches() {
        let text = "# HELP a 9\na{k=\"x\",v=\"1\"} 2\na{k=\"y\",v=\"1\"} 3\nab 7\n# EOF\n";
        let metrics = Metrics(text.into());
        assert_eq!(metrics.get("a"), Some(5.0));
        assert_eq!(metrics.get(r#"a{v="1", k="y"}"#), Some(3.0));
        assert_eq!(metrics.get(r#"a{k="z"}"#), None);
        assert_eq!(metrics.get("ab"), Some(7.0));
    }
}

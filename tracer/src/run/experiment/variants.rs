//! The variants that `--set` and `--variant` describe, and the order in which they run.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};

const MOST_VARIANTS: usize = 64;

/// Names with their values. None at all is the server as it is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Values(pub Vec<(String, String)>);

/// Alternatives, of which each variant takes one.
#[derive(Clone, Debug)]
pub struct Choice(pub Vec<Values>);

#[derive(Clone, Debug)]
pub struct Variant {
    pub label: String,
    pub values: Values,
}

fn assignment(text: &str) -> Result<(String, &str)> {
    let (name, value) = text
        .split_once('=')
        .context("write NAME=VALUE, as in work_mem=4MB")?;
    let name = name.trim();
    ensure!(
        name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_.".contains(c)),
        "a name has only letters, digits, _ and ."
    );
    ensure!(
        !value.contains(char::is_control),
        "a value cannot hold a control character"
    );
    Ok((name.to_lowercase(), value))
}

impl Values {
    /// As in `io_method=worker io_workers=16`.
    pub fn parse(text: &str) -> Result<Self> {
        let words = shlex::split(text).context("a quote is not closed")?;
        let pairs = words
            .iter()
            .map(|word| assignment(word).map(|(name, value)| (name, value.into())));
        pairs.collect::<Result<_>>().map(Self)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        let found = self.0.iter().find(|pair| pair.0 == name);
        found.map(|pair| pair.1.as_str())
    }
}

impl Choice {
    /// As in `work_mem=4MB,64MB`. Double quotes keep a value's own commas.
    pub fn parse(text: &str) -> Result<Self> {
        let (name, list) = assignment(text)?;
        let mut is_quoted = false;
        let values = list.split(|c| {
            is_quoted ^= c == '"';
            c == ',' && !is_quoted
        });
        let values = Vec::from_iter(values.map(str::trim));
        ensure!(!is_quoted, "a double quote is not closed");
        ensure!(
            !values.contains(&""),
            "a value is missing; write \"\" for an empty one"
        );
        let one = |value: &str| {
            let unquoted = value
                .strip_prefix('"')
                .and_then(|value| value.strip_suffix('"'));
            Values(vec![(name.clone(), unquoted.unwrap_or(value).into())])
        };
        Ok(Self(values.into_iter().map(one).collect()))
    }
}

/// Every combination. The first takes the first of each choice.
pub fn product(choices: &[Choice]) -> Result<Vec<Variant>> {
    let mut all = vec![Values::default()];
    for Choice(options) in choices {
        let combined = |so_far: Values| {
            options
                .iter()
                .map(move |option| Values([&so_far.0[..], &option.0].concat()))
        };
        all = all.into_iter().flat_map(combined).collect();
        ensure!(
            all.len() <= MOST_VARIANTS,
            "that makes more than {MOST_VARIANTS} variants; give fewer values"
        );
    }
    ensure!(
        all.len() > 1,
        "there is only one variant, and so nothing to compare; give two values, as in --set work_mem=4MB,64MB"
    );
    let mut variants: Vec<Variant> = Vec::new();
    for values in &all {
        let mut seen = BTreeSet::new();
        for (name, _) in &values.0 {
            ensure!(
                seen.insert(name),
                "{name} is given twice; give all its values to one --set"
            );
        }
        let differs = |(name, value): &&(String, String)| {
            all.iter().any(|other| other.get(name) != Some(value))
        };
        let is_copy = all.iter().all(|other| other == values);
        let words = values.0.iter().filter(|pair| is_copy || differs(pair));
        let mut label =
            Vec::from_iter(words.map(|(name, value)| format!("{name}={value}"))).join(" ");
        if label.is_empty() {
            label = "unchanged".into();
        }
        if let copies @ 1.. = variants
            .iter()
            .filter(|other| other.values == *values)
            .count()
        {
            label += &format!(" ({})", copies + 1);
        }
        variants.push(Variant {
            label,
            values: values.clone(),
        });
    }
    Ok(variants)
}

impl Variant {
    /// The number keeps the first variant first in `DIR/*`.
    pub fn folder_name(&self, index: usize, count: usize) -> String {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "=._-".contains(c);
        let words = self
            .label
            .split(|c| !is_plain(c))
            .filter(|word| !word.is_empty());
        let name = Vec::from_iter(words).join("_");
        format!(
            "{:0width$}-{name:.100}",
            index + 1,
            width = count.to_string().len()
        )
    }
}

/// Each round's order. These are the rows of a shuffled Latin square, by Williams's design: in each
/// `count` rounds a variant takes every place once, and no variant always follows the same other.
pub fn orders(count: usize, random: &mut fastrand::Rng) -> impl Iterator<Item = Vec<usize>> {
    let mut square = move || {
        let [mut names, mut rows] = [(); 2].map(|()| Vec::from_iter(0..count));
        random.shuffle(&mut names);
        random.shuffle(&mut rows);
        let zigzag = |place: usize| {
            if place % 2 == 1 {
                place.div_ceil(2)
            } else {
                count - place / 2
            }
        };
        let row = |row: usize| {
            Vec::from_iter((0..count).map(|place| names[(row + zigzag(place)) % count]))
        };
        Vec::from_iter(rows.into_iter().map(row))
    };
    (0..).flat_map(move |_| square())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(sets: &[&str]) -> Result<Vec<String>> {
        let choices: Result<Vec<_>> = sets.iter().map(|set| Choice::parse(set)).collect();
        Ok(product(&choices?)?
            .into_iter()
            .map(|variant| variant.label)
            .collect())
    }

    #[test]
    fn several_sets_give_their_product_and_a_constant_is_not_in_the_label() {
        assert_eq!(
            labels(&["A=1,2", "jit=off", r#"b="x,y","""#]).unwrap(),
            ["a=1 b=x,y", "a=1 b=", "a=2 b=x,y", "a=2 b="]
        );
        assert_eq!(labels(&["a=1,1"]).unwrap(), ["a=1", "a=1 (2)"]);
        for wrong in [
            &["a=1"][..],
            &["a"],
            &["a=1,"],
            &["a=\"1,2"],
            &["a;b=1,2"],
            &["a=1,2", "a=3"],
            &["a=1,\n2"],
        ] {
            assert!(labels(wrong).is_err(), "{wrong:?}");
        }
    }

    #[test]
    fn a_folders_name_stays_in_its_directory() {
        let variant = Variant {
            label: "a=../x y (2)".into(),
            values: Values::default(),
        };
        assert_eq!(variant.folder_name(2, 12), "03-a=.._x_y_2");
    }

    #[test]
    fn each_variant_takes_each_place_equally_often_in_an_order_that_varies() {
        for count in 2..=7 {
            let rounds = |seed| {
                Vec::from_iter(orders(count, &mut fastrand::Rng::with_seed(seed)).take(2 * count))
            };
            for square in rounds(1).chunks(count) {
                for at in 0..count {
                    assert_eq!(BTreeSet::from_iter(&square[at]).len(), count);
                    assert_eq!(
                        BTreeSet::from_iter(square.iter().map(|round| round[at])).len(),
                        count
                    );
                }
            }
            assert!((2..9).any(|seed| rounds(seed) != rounds(1)));
        }
    }
}

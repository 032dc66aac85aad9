//! One page with no scripts and no outside resources.

use std::fmt::Write;

use super::{Report, chart};
use crate::scenario::seconds;

pub(super) fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

impl Report {
    pub fn to_html(&self) -> String {
        let (name, description) = (escape(&self.scenario), escape(&self.description));
        let (class, outcome) = if self.passed { ("held", "Passed") } else { ("broken", "Failed") };
        let mut page = format!(
            "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n\
             <meta name=viewport content='width=device-width,initial-scale=1'>\n\
             <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <title>{outcome}: {name}</title>\n<style>{}</style>\n\
             <h1>{name} <span class='status {class}'>{outcome}</span></h1>\n<p>{description}</p>\n\
             <p class=quiet>{}, trace {}. Replay it with <code>{}</code></p>\n",
            include_str!("report.css"),
            self.setting(),
            self.trace,
            escape(&self.replay),
        );
        self.warnings
            .iter()
            .for_each(|warning| _ = writeln!(page, "<p class=warning>{}</p>", escape(warning)));
        self.write_counts(&mut page);

        let events = self.events();
        page += "<h2>Tokens per second</h2>\n<p class=legend><span class=offered>offered</span> \
            <span class=admitted>admitted</span> <span class=reference>admitted by one exact bucket</span> \
            <span class=fault>fault or change</span></p>\n";
        for series in &self.series {
            _ = writeln!(
                page,
                "<h3>{}</h3>\n{}",
                escape(&series.bucket),
                chart::draw(series, self.duration, &events)
            );
        }
        if !events.is_empty() {
            page += "<h2>Timeline</h2>\n<ol>\n";
            for (from, until, what) in &events {
                let until =
                    if until > from { format!(" to {:.2} s", seconds(*until)) } else { String::new() };
                _ = writeln!(
                    page,
                    "<li><span class=quiet>{:.2} s{until}</span> {}",
                    seconds(*from),
                    escape(what)
                );
            }
            page += "</ol>\n";
        }
        self.write_verdicts(&mut page);
        page
    }

    fn write_counts(&self, page: &mut String) {
        let requests = &self.requests;
        let counts = [
            ("offered", requests.offered),
            ("admitted", requests.admitted),
            ("by the reference", requests.reference_admitted),
            ("refused", requests.refused),
            ("waited", requests.waited),
            ("outage decisions", requests.outage),
            ("unanswered", requests.unanswered),
        ];
        let items = counts.map(|(name, count)| format!("<div><dt>{name}<dd>{count}</div>"));
        _ = writeln!(page, "<dl>{}</dl>", items.concat());
    }

    fn write_verdicts(&self, page: &mut String) {
        *page += "<h2>Promises</h2>\n<div class=wide><table>\n\
            <tr><th>Verdict<th>Promise<th class=number>Worst<th class=number>Target<th class=number>Contract<th>Where\n";
        let mut verdicts: Vec<_> = self.verdicts.iter().collect();
        verdicts.sort_by_key(|verdict| !verdict.status.is_failure());
        for verdict in verdicts {
            let (word, [target, contract]) = (verdict.status.word().to_lowercase(), verdict.shown_bounds());
            _ = writeln!(
                page,
                "<tr><td><span class='status {word}'>{word}</span><td><b>{}</b><br><span class=quiet>{}</span>\
                 <td class=number>{}<td class=number>{target}<td class=number>{contract}<td>{}",
                verdict.promise.name(),
                escape(verdict.promise.terms().meaning),
                verdict.shown_figure(),
                escape(&verdict.explanation()),
            );
        }
        *page += "</table></div>\n";
    }
}

//! The page's files, which are part of the program.

const INDEX: &str = include_str!("../page/index.html");

macro_rules! files {
    ($($name:literal),+ $(,)?) => {
        &[$(($name, include_str!(concat!("../page/", $name)))),+]
    };
}

const FILES: &[(&str, &str)] = files![
    "api.js",
    "control-list.js",
    "controls.js",
    "dom.js",
    "export.js",
    "findings.js",
    "format.js",
    "histogram.js",
    "icon.svg",
    "keep.js",
    "keys.js",
    "main.js",
    "overlay.js",
    "pacing.js",
    "pane.js",
    "picture.js",
    "profile.js",
    "record.js",
    "stage.js",
    "state.js",
    "status.js",
    "style.css",
    "toolbar.js",
    "widgets.js",
];

/// The page itself, which asks for the rest under the token.
pub(crate) fn index(token: &str) -> String {
    INDEX.replace("TOKEN/", &format!("{token}/"))
}

/// A file's media type and its text.
pub(crate) fn file(name: &str) -> Option<(&'static str, &'static str)> {
    let (_, text) = FILES.iter().find(|(own, _)| *own == name)?;
    let media_type = match name.rsplit_once('.')?.1 {
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some((media_type, text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_of_the_page_is_served() {
        for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/page")).unwrap() {
            let name = entry.unwrap().file_name().into_string().unwrap();
            assert!(file(&name).is_some() || ["index.html", "types.d.ts"].contains(&name.as_str()), "{name}");
        }
    }
}

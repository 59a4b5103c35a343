//! Loads playbooks from a directory. Each Markdown file, and each subdirectory with a `SKILL.md`, is one playbook.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use pulldown_cmark::{Event, HeadingLevel, Parser, Tag, TagEnd};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::tools::{PlaybookQuery, Playbooks};
use crate::{Error, Hook};

/// Maps each playbook id to the paths of the files with that id.
type PathsById = BTreeMap<String, Vec<PathBuf>>;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The maximum directory depth. It also terminates symlink cycles.
const MAX_DEPTH: usize = 8;

const MAX_RESULTS: usize = 100;

/// A procedure for an agent to follow.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Playbook {
    /// The path relative to the playbook directory, without `.md`.
    pub id: String,
    /// The front matter's `title` or `name`, or else the first heading.
    pub title: String,
    /// The front matter's `description`, or the error message if the file cannot be read.
    pub description: String,
    /// The Markdown body. `None` in search results.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
}

/// A directory of playbooks, shared by all tenants. It is read on every query, without caching.
#[derive(Debug, Clone)]
pub struct PlaybookDirectory(pub PathBuf);

impl PlaybookDirectory {
    /// Returns the playbooks that match any word of `query`, highest score first. A `query` without words matches all.
    ///
    /// # Errors
    ///
    /// `ToolFailed` if the directory cannot be read.
    pub fn search(&self, query: &str) -> Result<Vec<Playbook>, Error> {
        let query = query.to_lowercase();
        let words: Vec<_> = query.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        let mut matches = Vec::new();
        for (id, paths) in self.list_files()? {
            // An unreadable file must not fail the search. Its `description` contains the error message.
            let mut playbook = read_playbook(&id, &paths).unwrap_or_else(|error| Playbook {
                title: id.clone(),
                id,
                description: error.message,
                content: None,
            });
            let metadata_text = format!("{} {} {}", playbook.id, playbook.title, playbook.description).to_lowercase();
            let content = playbook.content.take().unwrap_or_default().to_lowercase();
            let score: usize = words
                .iter()
                .map(|word| 4 * usize::from(metadata_text.contains(word)) + usize::from(content.contains(word)))
                .sum();
            matches.extend((score > 0 || words.is_empty()).then_some((score, playbook)));
        }
        matches.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
        Ok(matches.into_iter().take(MAX_RESULTS).map(|(_, playbook)| playbook).collect())
    }

    /// Returns the playbook `id`. `id` is looked up in the directory listing, and is never used as a path.
    ///
    /// # Errors
    ///
    /// `ToolFailed` if the directory or the file cannot be read, or several files have this `id`.
    pub fn get(&self, id: &str) -> Result<Option<Playbook>, Error> {
        let files = self.list_files()?;
        let entry = files
            .get_key_value(id)
            .or_else(|| files.iter().find(|(other_id, _)| other_id.to_lowercase() == id.to_lowercase()));
        entry.map(|(id, paths)| read_playbook(id, paths)).transpose()
    }

    fn list_files(&self) -> Result<PathsById, Error> {
        let mut files = BTreeMap::new();
        collect_files(&self.0, "", MAX_DEPTH, &mut files).map_err(|error| {
            Error::tool(format!("The playbook folder {} cannot be read: {error}.", self.0.display()))
        })?;
        Ok(files)
    }
}

impl From<PlaybookDirectory> for Playbooks {
    fn from(directory: PlaybookDirectory) -> Self {
        let create_hook = |query_directory: fn(&PlaybookDirectory, &str) -> Result<Value, Error>| {
            let directory = directory.clone();
            Hook::new(move |query: PlaybookQuery| {
                let directory = directory.clone();
                async move {
                    tokio::task::spawn_blocking(move || query_directory(&directory, &query.text))
                        .await
                        .map_err(Error::tool)?
                }
            })
        };
        Self {
            search: create_hook(|directory, query| Ok(json!(directory.search(query)?))),
            get: create_hook(|directory, id| Ok(json!(directory.get(id)?))),
        }
    }
}

fn collect_files(directory: &Path, prefix: &str, depth: usize, files: &mut PathsById) -> io::Result<()> {
    let entries: Vec<_> = fs::read_dir(directory)?
        .flatten()
        .map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))
        .collect();
    // The other files in a skill directory are reference material, not playbooks.
    if let Some((_, skill_path)) =
        entries.iter().find(|(name, _)| name.eq_ignore_ascii_case("skill.md") && !prefix.is_empty())
    {
        files.entry(prefix.trim_end_matches('/').into()).or_default().push(skill_path.clone());
        return Ok(());
    }
    for (name, path) in entries.into_iter().filter(|(name, _)| !name.starts_with('.') && name != "node_modules") {
        match name.rsplit_once('.') {
            _ if path.is_dir() && depth > 0 => collect_files(&path, &format!("{prefix}{name}/"), depth - 1, files)?,
            Some((stem, extension)) if ["md", "markdown"].contains(&&*extension.to_lowercase()) && path.is_file() => {
                files.entry(format!("{prefix}{stem}")).or_default().push(path)
            }
            _ => {}
        }
    }
    Ok(())
}

fn read_playbook(id: &str, paths: &[PathBuf]) -> Result<Playbook, Error> {
    let make_read_error =
        |reason: &dyn std::fmt::Display| Error::tool(format!("The playbook `{id}` cannot be read: {reason}"));
    let [path] = paths else {
        let mut names: Vec<_> = paths.iter().filter_map(|path| Some(path.file_name()?.to_string_lossy())).collect();
        names.sort();
        return Err(make_read_error(&format!("{} both have that id. Rename one.", names.join(" and "))));
    };
    if !path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() <= MAX_FILE_BYTES) {
        return Err(make_read_error(&"it is not a regular file of at most 1 MiB."));
    }
    let bytes = fs::read(path).map_err(|error| make_read_error(&error))?;
    let (text, _, had_errors) = encoding_rs::UTF_8.decode(&bytes);
    if had_errors || text.contains('\0') {
        return Err(make_read_error(&"it is not valid UTF-8. Save it as UTF-8."));
    }
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (front_matter, content) = split_front_matter(text.trim_start());
    let FrontMatter { title, name, description } = serde_saphyr::from_str::<Option<_>>(front_matter)
        .map_err(|error| make_read_error(&format!("its front matter is not valid YAML: {error}")))?
        .unwrap_or_default();
    let titles = [title, name, find_first_heading(content)];
    let title = titles.iter().flatten().map(|title| title.trim()).find(|title| !title.is_empty()).unwrap_or(id).into();
    let description = description.unwrap_or_default().trim().into();
    Ok(Playbook { id: id.into(), title, description, content: Some(content.trim().into()) })
}

#[derive(Default, Deserialize)]
struct FrontMatter {
    #[serde(alias = "Title", alias = "TITLE")]
    title: Option<String>,
    #[serde(alias = "Name", alias = "NAME")]
    name: Option<String>,
    #[serde(alias = "Description", alias = "DESCRIPTION")]
    description: Option<String>,
}

fn find_first_heading(markdown: &str) -> Option<String> {
    // Some keyboard layouts insert a no-break space (U+00A0) after `#`.
    let markdown = markdown.replace("#\u{a0}", "# ");
    let mut events = Parser::new(&markdown);
    events.find(|event| matches!(event, Event::Start(Tag::Heading { level: HeadingLevel::H1, .. })))?;
    let heading_events = events.take_while(|event| !matches!(event, Event::End(TagEnd::Heading(_))));
    let extract_text = |event| match event {
        Event::Text(text) | Event::Code(text) => text.into_string(),
        Event::SoftBreak => " ".into(),
        _ => String::new(),
    };
    Some(heading_events.map(extract_text).collect())
}

fn split_front_matter(text: &str) -> (&str, &str) {
    let mut fences = text
        .split_inclusive('\n')
        .scan(0, |offset, line| Some((std::mem::replace(offset, *offset + line.len()), line)))
        .filter(|(_, line)| line.trim_end() == "---");
    match (fences.next(), fences.next()) {
        (Some((0, opening_fence)), Some((end, closing_fence))) => {
            (&text[opening_fence.len()..end], &text[end + closing_fence.len()..])
        }
        _ => ("", text),
    }
}

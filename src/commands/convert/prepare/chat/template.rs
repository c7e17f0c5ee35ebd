//! Loading a model's chat template from its files, and running it.

use std::collections::BTreeMap;
use std::path::Path;

use minijinja::{Environment, Value, context};
use regex::Regex;
use serde_json::Value as Json;
use shardctl_format::Hash;

use super::turns::TurnFinder;
use super::{Rendered, jinja, markers};
use crate::base::error::{At, Error, Result};

/// A data file may be named by mistake.
const MOST_BYTES: u64 = 16 << 20;
const CONFIG: &str = "tokenizer_config.json";
/// A model may have a second template, for conversations with tools.
const NAMES: [&str; 2] = ["default", "tool_use"];

pub(crate) struct ChatTemplate {
    jinja: Environment<'static>,
    /// For each template by its name. There is none where `generation` blocks mark the assistant's turns.
    finders: BTreeMap<&'static str, Option<TurnFinder>>,
    /// Of the templates and of the special tokens that they name, whichever files held them.
    pub hash: Hash,
}

impl ChatTemplate {
    pub fn load(path: &Path, tokenizer: &Path) -> Result<Self> {
        let broken = |error: minijinja::Error| unusable(path, describe(&error));
        let mut jinja = jinja::environment().map_err(broken)?;
        // A block becomes a filter, which puts a marker on each side of its text.
        let generation = Regex::new(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})").map_err(Error::usage)?;
        jinja.add_filter("generation", |text: &str| format!("{0}{text}{0}", markers::marker(0)));
        let as_filter = |tag: &regex::Captures| {
            format!("{}{}{}", &tag[1], tag.get(2).map_or("filter generation", |_| "endfilter"), &tag[3])
        };

        let (sources, special_tokens) = (sources(path)?, special_tokens(path, tokenizer)?);
        let mut used = BTreeMap::new();
        for (name, source) in &sources {
            jinja
                .add_template_owned(*name, generation.replace_all(source, as_filter).into_owned())
                .map_err(broken)?;
            for variable in jinja.get_template(name).map_err(broken)?.undeclared_variables(false) {
                if special_tokens.is_empty() && matches!(variable.as_str(), "bos_token" | "eos_token") {
                    let error =
                        Error::usage(format!("the template uses `{variable}`, which no file defines"));
                    return Err(error
                        .at(path.display())
                        .with_help(format!("put the model's {CONFIG} beside it")));
                }
                used.extend(special_tokens.get(&variable).map(|token| (variable, token.clone())));
            }
        }
        let hash = Hash::of(serde_json::json!([sources, used]).to_string().as_bytes());
        used.into_iter().for_each(|(variable, token)| jinja.add_global(variable, token));

        let mut template = Self { jinja, finders: BTreeMap::new(), hash };
        for (name, source) in sources {
            let run = |messages: &[Value], prompt| template.run(name, messages, None, prompt);
            let finder = (!generation.is_match(&source)).then(|| TurnFinder::new(&source, &run));
            template.finders.insert(name, finder);
        }
        Ok(template)
    }

    pub(super) fn render(&self, messages: &[Value], tools: Option<Value>) -> Result<Rendered> {
        let name = NAMES[usize::from(tools.is_some() && self.finders.contains_key(NAMES[1]))];
        let run = |messages: &[Value], prompt| self.run(name, messages, tools.as_ref(), prompt);
        if let Some(finder) = &self.finders[name] {
            return finder.find(messages, &run);
        }
        let marked = run(messages, false)?;
        Ok(Rendered { text: markers::remove(&marked), turns: markers::enclosed(&marked) })
    }

    fn run(&self, name: &str, messages: &[Value], tools: Option<&Value>, prompt: bool) -> Result<String> {
        let variables = context! {
            messages => Value::from(messages),
            tools => tools.cloned(),
            documents => (),
            add_generation_prompt => prompt,
        };
        self.jinja.get_template(name).and_then(|template| template.render(variables)).map_err(|error| {
            Error::data(format!("the chat template rejects the conversation: {}", describe(&error)))
        })
    }
}

fn describe(error: &minijinja::Error) -> String {
    let cause = error.detail().map_or(error.kind().to_string(), str::to_owned);
    error.line().map_or(cause.clone(), |line| format!("{cause} (line {line} of the template)"))
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> Error {
    let error = Error::usage(format!("this is not a chat template: {cause}")).at(path.display());
    error.with_help(format!("--chat-template takes the {CONFIG} or the chat_template.jinja of a chat model"))
}

fn read(path: &Path) -> Result<String> {
    if !path.is_file() {
        return Err(unusable(path, "there is no such file"));
    } else if path.metadata().at(path.display())?.len() > MOST_BYTES {
        return Err(unusable(path, "it has over 16 MiB"));
    }
    let text = String::from_utf8(std::fs::read(path).at(path.display())?);
    Ok(text.map_err(|_| unusable(path, "it is not UTF-8"))?.trim_start_matches('\u{feff}').to_owned())
}

/// What `path` holds, unless it is a Jinja file.
fn config(path: &Path) -> Result<Option<Json>> {
    match serde_json::from_str(&read(path)?) {
        Err(error) if path.extension().is_some_and(|end| end == "json") => Err(unusable(path, error)),
        parsed => Ok(parsed.ok()),
    }
}

/// The templates that `path` holds or stands for, by name.
fn sources(path: &Path) -> Result<BTreeMap<&'static str, String>> {
    let beside = path.with_file_name("chat_template.jinja");
    let mut sources = match config(path)?.as_ref().map(|config| &config["chat_template"]) {
        None => BTreeMap::from([(NAMES[0], read(path)?)]),
        Some(Json::String(source)) => BTreeMap::from([(NAMES[0], source.clone())]),
        Some(Json::Array(named)) => {
            let source = |name| named.iter().find(|entry| entry["name"] == name)?["template"].as_str();
            NAMES.into_iter().filter_map(|name| Some((name, source(name)?.to_owned()))).collect()
        }
        Some(_) if beside.is_file() => BTreeMap::from([(NAMES[0], read(&beside)?)]),
        Some(_) => return Err(unusable(path, "it has no `chat_template`")),
    };
    if !sources.get(NAMES[0]).is_some_and(|source| source.contains("messages")) {
        return Err(unusable(path, "it has no default template that uses `messages`"));
    }
    // Python's Jinja reads every line end as \n.
    sources.values_mut().for_each(|source| *source = source.replace("\r\n", "\n"));
    Ok(sources)
}

/// `bos_token` and its kin, from the template's own file or else from a config near it.
fn special_tokens(template: &Path, tokenizer: &Path) -> Result<BTreeMap<String, String>> {
    let candidates = [template.to_owned(), template.with_file_name(CONFIG), tokenizer.with_file_name(CONFIG)];
    for path in candidates.iter().filter(|path| path.is_file()) {
        let Some(Json::Object(config)) = config(path)? else { continue };
        let text = |token: &Json| Some(token.as_str().or(token["content"].as_str())?.to_owned());
        let named = config.iter().filter(|(name, _)| name.ends_with("_token"));
        let tokens =
            BTreeMap::from_iter(named.filter_map(|(name, token)| Some((name.clone(), text(token)?))));
        if !tokens.is_empty() {
            return Ok(tokens);
        }
    }
    Ok(BTreeMap::new())
}

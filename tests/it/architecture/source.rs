//! The crate's modules as parsed, without comments and without what only tests compile.

use std::collections::BTreeMap;
use std::fs;
use std::sync::OnceLock;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};

/// From the crate's root, such as `["engine", "cloud"]`.
pub type Path = Vec<String>;

#[derive(Default)]
pub struct Module {
    /// Every path that it names, as written. A re-export is no import.
    pub paths: Vec<Path>,
    /// Its identifiers and string literals.
    pub text: Vec<String>,
    children: Vec<String>,
    defines: Vec<String>,
    /// The name that each `use` binds, or `*` for a re-exported glob, and its path.
    binds: Vec<(String, Path)>,
}

pub struct Source(pub BTreeMap<Path, Module>);

impl Source {
    pub fn of_this_crate() -> &'static Self {
        static PARSED: OnceLock<Source> = OnceLock::new();
        PARSED.get_or_init(|| {
            Self::read(&|path| {
                let stem = format!("src/{path}");
                let files = [
                    format!("{stem}.rs"),
                    format!("{stem}/mod.rs"),
                    format!("{stem}lib.rs"),
                ];
                files.iter().find_map(|it| fs::read_to_string(it).ok())
            })
        })
    }

    /// `file` takes a module's path with slashes, which is empty for the root.
    pub fn read(file: &dyn Fn(&str) -> Option<String>) -> Self {
        let (mut modules, mut unread) = (BTreeMap::new(), vec![Path::new()]);
        while let Some(path) = unread.pop() {
            let mut module = Module::default();
            module.visit_file(&syn::parse_file(&file(&path.join("/")).unwrap()).unwrap());
            let children = module.children.iter().cloned();
            unread.extend(children.map(|child| [path.clone(), vec![child]].concat()));
            modules.insert(path, module);
        }
        Self(modules)
    }

    /// Each module, with each other that defines something that it names.
    pub fn imports(&self) -> impl Iterator<Item = (&Path, Path)> {
        self.0.iter().flat_map(move |(from, module)| {
            let named = module.paths.iter().filter(|path| path.len() > 1);
            let found = named.filter_map(move |path| self.resolve(from, path));
            found.filter(move |to| to != from).map(move |to| (from, to))
        })
    }

    /// The module that defines what `path` means in `at`. `None` if it is another crate's.
    fn resolve(&self, at: &[String], path: &[String]) -> Option<Path> {
        let Some((first, rest)) = path.split_first() else {
            return Some(at.to_vec());
        };
        let module = &self.0[at];
        match first.as_str() {
            "crate" => return self.resolve(&[], rest),
            "super" => return self.resolve(&at[..at.len() - 1], rest),
            "self" | "*" => return self.resolve(at, rest),
            _ if module.children.contains(first) => {
                return self.resolve(&[at, &path[..1]].concat(), rest);
            }
            _ if module.defines.contains(first) => return Some(at.to_vec()),
            _ => {}
        }
        let mut named = module
            .binds
            .iter()
            .filter(|(name, to)| name == first && to[0] != *first);
        if let Some((_, target)) = named.next() {
            return self.resolve(at, &[target, rest].concat());
        }
        let globs = module.binds.iter().filter(|(name, _)| name == "*");
        let mut inner = globs.filter_map(|(_, target)| self.resolve(at, target));
        inner.find(|inner| self.0[inner].defines.contains(first))
    }
}

impl Module {
    fn bind(&mut self, mut path: Path, tree: &syn::UseTree, is_export: bool) {
        let (last, name) = match tree {
            syn::UseTree::Path(it) => {
                path.push(it.ident.to_string());
                return self.bind(path, &it.tree, is_export);
            }
            syn::UseTree::Group(group) => {
                let trees = group.items.iter();
                return trees.for_each(|it| self.bind(path.clone(), it, is_export));
            }
            syn::UseTree::Name(it) => (it.ident.to_string(), None),
            syn::UseTree::Rename(it) => (it.ident.to_string(), Some(it.rename.to_string())),
            syn::UseTree::Glob(_) => ("*".to_owned(), None),
        };
        path.extend((last != "self").then_some(last));
        self.paths.extend((!is_export).then(|| path.clone()));
        let name = name.unwrap_or_else(|| path.last().unwrap().clone());
        self.binds
            .extend((is_export || name != "*").then_some((name, path)));
    }

    /// A macro's input is not parsed, so its paths are found among the tokens.
    fn scan(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Path::new(), 0);
        for token in tokens {
            match token {
                TokenTree::Punct(it) if it.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(it) => {
                    self.paths
                        .extend((colons != 2).then(|| std::mem::take(&mut path)));
                    self.text.push(it.to_string());
                    path.push(it.to_string());
                }
                TokenTree::Group(it) => self.scan(it.stream()),
                TokenTree::Literal(it) => self.text.push(it.to_string()),
                TokenTree::Punct(_) => {}
            }
            colons = 0;
        }
        self.paths.push(path);
    }
}

fn is_test(attributes: &[syn::Attribute]) -> bool {
    let lists = attributes
        .iter()
        .filter_map(|it| it.meta.require_list().ok());
    let mut conditions = lists.filter(|it| it.path.is_ident("cfg"));
    conditions.any(|it| it.tokens.to_string().contains("test"))
}

impl<'a> Visit<'a> for Module {
    fn visit_item(&mut self, item: &'a syn::Item) {
        use syn::Item;
        let (attributes, name) = match item {
            Item::Const(it) => (&it.attrs, Some(&it.ident)),
            Item::Enum(it) => (&it.attrs, Some(&it.ident)),
            Item::Fn(it) => (&it.attrs, Some(&it.sig.ident)),
            Item::Static(it) => (&it.attrs, Some(&it.ident)),
            Item::Struct(it) => (&it.attrs, Some(&it.ident)),
            Item::Trait(it) => (&it.attrs, Some(&it.ident)),
            Item::Type(it) => (&it.attrs, Some(&it.ident)),
            Item::Impl(it) => (&it.attrs, None),
            Item::Mod(it) => (&it.attrs, None),
            Item::Use(it) => (&it.attrs, None),
            _ => return visit::visit_item(self, item),
        };
        if is_test(attributes) {
            return;
        }
        self.defines.extend(name.map(ToString::to_string));
        match item {
            Item::Mod(it) if it.content.is_none() => self.children.push(it.ident.to_string()),
            Item::Use(it) => self.bind(
                Path::new(),
                &it.tree,
                !matches!(it.vis, syn::Visibility::Inherited),
            ),
            _ => {}
        }
        visit::visit_item(self, item);
    }

    fn visit_attribute(&mut self, attribute: &'a syn::Attribute) {
        if let syn::Meta::List(list) = &attribute.meta {
            self.scan(list.tokens.clone());
        }
    }

    fn visit_macro(&mut self, call: &'a syn::Macro) {
        self.scan(call.tokens.clone());
        visit::visit_macro(self, call);
    }

    fn visit_path(&mut self, path: &'a syn::Path) {
        let names = path.segments.iter().map(|it| it.ident.to_string());
        self.paths.push(names.collect());
        visit::visit_path(self, path);
    }

    fn visit_ident(&mut self, ident: &'a syn::Ident) {
        self.text.push(ident.to_string());
    }

    fn visit_lit_str(&mut self, literal: &'a syn::LitStr) {
        self.text.push(literal.value());
    }
}

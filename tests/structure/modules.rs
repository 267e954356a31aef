//! Reads a crate's modules: the names that each declares, and the paths that it mentions.
//! Code under `#[cfg(test)]` is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use proc_macro2::{Span, TokenStream, TokenTree};
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, Ident, Item, ItemMod, Lit, LitStr, Meta, Token, UseTree};

/// An index into the list that `read_crate` returns, in which the crate's root is first.
pub type ModuleId = usize;

#[derive(Default)]
pub struct Module {
    pub file: PathBuf,
    pub parent: Option<ModuleId>,
    pub children: BTreeMap<String, ModuleId>,
    pub items: BTreeSet<String>,
    /// The paths that `use` gives each name. A `use` inside a function counts for the whole module.
    pub aliases: BTreeMap<String, Vec<Vec<String>>>,
    pub globs: Vec<Mention>,
    pub mentions: Vec<Mention>,
}

pub struct Mention {
    pub segments: Vec<String>,
    pub line: usize,
}

impl Mention {
    fn new(segments: Vec<String>, span: Span) -> Self {
        Self { segments, line: span.start().line }
    }
}

pub fn parse_file(file: &Path) -> Result<syn::File> {
    let source = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    syn::parse_file(&source).with_context(|| format!("cannot parse {}", file.display()))
}

pub fn read_crate(root: &Path) -> Result<Vec<Module>> {
    let mut modules = Vec::new();
    let module = Module { file: root.into(), ..Module::default() };
    add_module(&mut modules, module, &parse_file(root)?.items, &root.with_file_name(""))?;
    Ok(modules)
}

/// Adds a module and then its children, whose files are in `folder`.
fn add_module(modules: &mut Vec<Module>, mut module: Module, items: &[Item], folder: &Path) -> Result<()> {
    for item in items {
        module.items.extend(declared_name(item).map(Ident::to_string));
        module.visit_item(item);
    }
    let id = modules.len();
    modules.push(module);
    for item in items {
        if let Item::Mod(declaration) = item
            && !is_test_only(&declaration.attrs)
        {
            add_child(modules, id, declaration, folder)?;
        }
    }
    Ok(())
}

fn add_child(
    modules: &mut Vec<Module>,
    parent: ModuleId,
    declaration: &ItemMod,
    folder: &Path,
) -> Result<()> {
    let name = declaration.ident.to_string();
    let own_folder = folder.join(&name);
    let mut file = modules[parent].file.clone();
    let items = if let Some((_, items)) = &declaration.content {
        items.clone()
    } else {
        file = match path_attribute(&declaration.attrs) {
            Some(path) => file.with_file_name(path),
            None if own_folder.join("mod.rs").exists() => own_folder.join("mod.rs"),
            None => own_folder.with_extension("rs"),
        };
        let syntax = parse_file(&file)?;
        if is_test_only(&syntax.attrs) {
            return Ok(());
        }
        syntax.items
    };
    let own_folder = if file.ends_with("mod.rs") && declaration.content.is_none() {
        file.with_file_name("")
    } else {
        own_folder
    };
    let id = modules.len();
    modules[parent].children.insert(name, id);
    add_module(modules, Module { file, parent: Some(parent), ..Module::default() }, &items, &own_folder)
}

fn path_attribute(attributes: &[Attribute]) -> Option<String> {
    let attribute = attributes.iter().find(|attribute| attribute.path().is_ident("path"))?;
    let Expr::Lit(value) = &attribute.meta.require_name_value().ok()?.value else { return None };
    let Lit::Str(path) = &value.lit else { return None };
    Some(path.value())
}

fn declared_name(item: &Item) -> Option<&Ident> {
    match item {
        Item::Const(item) => Some(&item.ident),
        Item::Enum(item) => Some(&item.ident),
        Item::Fn(item) => Some(&item.sig.ident),
        Item::Macro(item) => item.ident.as_ref(),
        Item::Static(item) => Some(&item.ident),
        Item::Struct(item) => Some(&item.ident),
        Item::Trait(item) => Some(&item.ident),
        Item::Type(item) => Some(&item.ident),
        Item::Union(item) => Some(&item.ident),
        _ => None,
    }
}

fn is_test_only(attributes: &[Attribute]) -> bool {
    let mut conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    conditions.any(|attribute| attribute.parse_args().is_ok_and(|condition| needs_test(&condition)))
}

fn needs_test(condition: &Meta) -> bool {
    match condition {
        Meta::Path(path) => path.is_ident("test"),
        Meta::List(list) if list.path.is_ident("all") => list
            .parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)
            .is_ok_and(|conditions| conditions.iter().any(needs_test)),
        _ => false,
    }
}

fn segments_of(path: &syn::Path) -> Vec<String> {
    path.segments.iter().map(|segment| segment.ident.to_string()).collect()
}

impl Module {
    fn add_use(&mut self, prefix: &[String], tree: &UseTree) {
        match tree {
            UseTree::Path(path) => self.add_use(&[prefix, &[path.ident.to_string()]].concat(), &path.tree),
            UseTree::Group(group) => group.items.iter().for_each(|tree| self.add_use(prefix, tree)),
            UseTree::Glob(glob) => self.globs.push(Mention::new(prefix.to_vec(), glob.star_token.span)),
            UseTree::Name(name) => self.add_alias(prefix, &name.ident, None),
            UseTree::Rename(rename) => self.add_alias(prefix, &rename.ident, Some(&rename.rename)),
        }
    }

    fn add_alias(&mut self, prefix: &[String], last: &Ident, renamed: Option<&Ident>) {
        let mut segments = prefix.to_vec();
        if last != "self" {
            segments.push(last.to_string());
        }
        if let Some(name) = renamed.map(Ident::to_string).or_else(|| segments.last().cloned()) {
            self.aliases.entry(name).or_default().push(segments.clone());
        }
        self.mentions.push(Mention::new(segments, last.span()));
    }

    /// A path of one segment needs no record: it is local, or a `use` has already brought it in.
    fn add_path(&mut self, segments: Vec<String>, span: Span) {
        if segments.len() > 1 {
            self.mentions.push(Mention::new(segments, span));
        }
    }

    /// Finds every `a::b` in the arguments of a macro or an attribute, which need not be Rust.
    fn add_paths_in(&mut self, tokens: TokenStream) {
        let tokens: Vec<_> = tokens.into_iter().collect();
        let mut rest = tokens.as_slice();
        while let [first, after @ ..] = rest {
            rest = after;
            match first {
                TokenTree::Group(group) => self.add_paths_in(group.stream()),
                TokenTree::Ident(head) => {
                    let mut segments = vec![head.to_string()];
                    while let [
                        TokenTree::Punct(left),
                        TokenTree::Punct(right),
                        TokenTree::Ident(next),
                        after @ ..,
                    ] = rest
                        && [left.as_char(), right.as_char()] == [':', ':']
                    {
                        segments.push(next.to_string());
                        rest = after;
                    }
                    self.add_path(segments, head.span());
                }
                _ => {}
            }
        }
    }

    /// Serde takes paths as strings, as in `#[serde(with = "crate::codec")]`.
    fn add_quoted_paths_in(&mut self, tokens: TokenStream) {
        let mut key = String::new();
        for token in tokens {
            if let TokenTree::Ident(name) = &token {
                key = name.to_string();
            } else if let Ok(text) = syn::parse2::<LitStr>(token.into())
                && let Ok(path) = text.parse()
            {
                let mut segments = segments_of(&path);
                if key == "with" {
                    segments.push("serialize".into());
                }
                self.add_path(segments, text.span());
            }
        }
    }
}

macro_rules! visit_unless_test_only {
    ($($method:ident: $node:ident),* $(,)?) => {$(
        fn $method(&mut self, node: &syn::$node) {
            if !is_test_only(&node.attrs) {
                visit::$method(self, node);
            }
        }
    )*};
}

impl Visit<'_> for Module {
    visit_unless_test_only! {
        visit_arm: Arm, visit_expr_block: ExprBlock, visit_field: Field, visit_field_value: FieldValue,
        visit_impl_item_const: ImplItemConst, visit_impl_item_fn: ImplItemFn, visit_item_const: ItemConst,
        visit_item_enum: ItemEnum, visit_item_fn: ItemFn, visit_item_impl: ItemImpl, visit_item_macro: ItemMacro,
        visit_item_static: ItemStatic, visit_item_struct: ItemStruct, visit_item_trait: ItemTrait,
        visit_item_type: ItemType, visit_local: Local, visit_stmt_macro: StmtMacro,
        visit_trait_item_fn: TraitItemFn, visit_variant: Variant,
    }

    /// `add_child` reads each child into a module of its own.
    fn visit_item_mod(&mut self, _: &ItemMod) {}

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if !is_test_only(&item.attrs) && item.leading_colon.is_none() {
            self.add_use(&[], &item.tree);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if let Some(first) = path.segments.first()
            && path.leading_colon.is_none()
        {
            self.add_path(segments_of(path), first.ident.span());
        }
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_paths_in(call.tokens.clone());
    }

    fn visit_meta_list(&mut self, list: &syn::MetaList) {
        self.add_paths_in(list.tokens.clone());
        if list.path.is_ident("serde") || list.path.is_ident("schemars") {
            self.add_quoted_paths_in(list.tokens.clone());
        }
    }
}

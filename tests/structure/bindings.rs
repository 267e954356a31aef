//! Finds values called `it` whose closure or scope is longer than one line.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use proc_macro2::{Span, TokenStream, TokenTree};
use syn::parse::discouraged::Speculative;
use syn::parse::{Parse, ParseStream, Parser};
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{Expr, Pat, Stmt, Token};

use crate::modules::parse_file;

/// Returns a message for each such value in the Rust files under `folder`, tests included.
pub fn vague_names(folder: &Path) -> Result<Vec<String>> {
    let mut problems = Vec::new();
    for file in rust_files(folder)? {
        let mut finder = Finder::default();
        finder.visit_file(&parse_file(&file)?);
        for line in finder.lines {
            let file = file.strip_prefix(folder)?.display();
            problems.push(format!(
                "{file}:{line}: `it` lives for more than one line. Name it for what it holds."
            ));
        }
    }
    Ok(problems)
}

fn rust_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        let is_hidden = entry.file_name().to_string_lossy().starts_with('.');
        // Cargo leaves this tag in a target folder of any name.
        let is_built = path.ends_with("target") || path.join("CACHEDIR.TAG").exists();
        if entry.file_type()?.is_dir() && !is_hidden && !is_built {
            files.extend(rust_files(&path)?);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

#[derive(Default)]
struct Finder {
    /// The constructs around the node being visited that can bind a name, innermost last.
    scopes: Vec<Span>,
    lines: Vec<usize>,
}

impl Finder {
    /// Visits whatever parses as Rust in a macro's arguments, and steps over the rest.
    fn visit_tokens(&mut self, tokens: TokenStream) {
        let scan = |input: ParseStream| {
            while !input.is_empty() {
                if let Some(statement) = parse_if_possible::<Stmt>(input) {
                    self.visit_stmt(&statement);
                } else if let Some(expression) = parse_if_possible::<Expr>(input) {
                    self.visit_expr(&expression);
                } else if let TokenTree::Group(group) = input.parse()? {
                    self.visit_tokens(group.stream());
                }
            }
            Ok(())
        };
        // The scan consumes every token, so it cannot fail.
        let _ = scan.parse2(tokens);
    }
}

fn parse_if_possible<T: Parse>(input: ParseStream) -> Option<T> {
    let attempt = input.fork();
    let node = attempt.parse().ok()?;
    input.advance_to(&attempt);
    Some(node)
}

/// The second argument of `matches!` is a pattern, which would otherwise be read as an expression.
fn pattern_of_matches(input: ParseStream) -> syn::Result<Pat> {
    input.parse::<Expr>()?;
    input.parse::<Token![,]>()?;
    let pattern = Pat::parse_multi_with_leading_vert(input)?;
    input.parse::<TokenStream>()?;
    Ok(pattern)
}

macro_rules! visit_as_scope {
    ($($method:ident: $node:ident),* $(,)?) => {$(
        fn $method(&mut self, node: &syn::$node) {
            self.scopes.push(node.span());
            visit::$method(self, node);
            self.scopes.pop();
        }
    )*};
}

impl Visit<'_> for Finder {
    visit_as_scope! {
        visit_arm: Arm, visit_block: Block, visit_expr_closure: ExprClosure, visit_expr_for_loop: ExprForLoop,
        visit_expr_if: ExprIf, visit_expr_while: ExprWhile, visit_impl_item_fn: ImplItemFn,
        visit_item_fn: ItemFn, visit_trait_item_fn: TraitItemFn,
    }

    fn visit_pat_ident(&mut self, binding: &syn::PatIdent) {
        let scope_is_long = self.scopes.last().is_some_and(|scope| scope.start().line < scope.end().line);
        if binding.ident == "it" && scope_is_long {
            self.lines.push(binding.ident.span().start().line);
        }
        visit::visit_pat_ident(self, binding);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.scopes.push(call.span());
        if call.path.is_ident("matches")
            && let Ok(pattern) = call.parse_body_with(pattern_of_matches)
        {
            self.visit_pat(&pattern);
        }
        self.visit_tokens(call.tokens.clone());
        self.scopes.pop();
    }
}

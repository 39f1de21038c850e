//! The public items of the `sprag` crate, without their bodies and comments.

use std::collections::BTreeSet;
use std::path::Path;

use syn::{Attribute, Fields, ImplItem, Item, TraitItem, Type, UseTree, Visibility, parse_quote};

/// Where the types that `sprag` takes from its core are defined.
const OF_CORE: [&str; 6] =
    ["catalog.rs", "journal/report.rs", "value/de.rs", "value/json.rs", "value/map.rs", "value/mod.rs"];

fn items(path: &Path) -> Vec<Item> {
    syn::parse_file(&std::fs::read_to_string(path).unwrap()).unwrap().items
}

fn is_public(visibility: &Visibility) -> bool {
    matches!(visibility, Visibility::Public(_))
}

fn names(tree: &UseTree) -> Vec<String> {
    match tree {
        UseTree::Path(path) => names(&path.tree),
        UseTree::Name(name) => vec![name.ident.to_string()],
        UseTree::Group(group) => group.items.iter().flat_map(names).collect(),
        UseTree::Rename(_) | UseTree::Glob(_) => panic!("an export must go by its own name"),
    }
}

fn without_comments(attributes: &mut Vec<Attribute>) {
    attributes.retain(|attribute| !attribute.path().is_ident("doc"));
}

fn self_name(ty: &Type) -> Option<String> {
    match ty {
        Type::Reference(reference) => self_name(&reference.elem),
        Type::Path(path) => path.path.get_ident().map(ToString::to_string),
        _ => None,
    }
}

/// What a user can see of an item, and the name that it belongs to.
fn surface(mut item: Item) -> Option<(String, Item)> {
    let (name, attributes) = match &mut item {
        Item::Struct(it) if is_public(&it.vis) => {
            let shown = it.fields.iter().filter(|field| is_public(&field.vis)).cloned();
            let mut fields: syn::FieldsNamed = parse_quote!({});
            fields.named.extend(shown);
            fields.named.iter_mut().for_each(|field| without_comments(&mut field.attrs));
            it.fields = Fields::Named(fields);
            (it.ident.to_string(), &mut it.attrs)
        }
        Item::Enum(it) if is_public(&it.vis) => {
            it.variants.iter_mut().for_each(|variant| without_comments(&mut variant.attrs));
            (it.ident.to_string(), &mut it.attrs)
        }
        Item::Trait(it) if is_public(&it.vis) => {
            it.items.iter_mut().for_each(|member| match member {
                TraitItem::Fn(method) => without_comments(&mut method.attrs),
                TraitItem::Type(ty) => without_comments(&mut ty.attrs),
                _ => {}
            });
            (it.ident.to_string(), &mut it.attrs)
        }
        Item::Type(it) if is_public(&it.vis) => (it.ident.to_string(), &mut it.attrs),
        Item::Impl(it) => {
            it.items.retain_mut(|member| match member {
                ImplItem::Fn(method) => {
                    without_comments(&mut method.attrs);
                    method.block = parse_quote!({});
                    is_public(&method.vis)
                }
                ImplItem::Const(constant) => is_public(&constant.vis),
                _ => true,
            });
            (self_name(&it.self_ty).filter(|_| it.trait_.is_some() || !it.items.is_empty())?, &mut it.attrs)
        }
        _ => return None,
    };
    without_comments(attributes);
    Some((name, item))
}

pub fn outline() -> String {
    let own = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut exported, mut files) = (BTreeSet::new(), Vec::new());
    for item in items(&own.join("lib.rs")) {
        match item {
            Item::Use(it) if is_public(&it.vis) => exported.extend(names(&it.tree)),
            Item::Mod(it) if is_public(&it.vis) => panic!("the module {} is public", it.ident),
            Item::Mod(it) if it.ident != "cli" => files.push(own.join(format!("{}.rs", it.ident))),
            _ => {}
        }
    }
    let mut found: Vec<_> = files.iter().flat_map(|file| items(file)).filter_map(surface).collect();
    let ours: BTreeSet<String> = found.iter().map(|(name, _)| name.clone()).collect();
    let of_core = OF_CORE.iter().flat_map(|file| items(&own.join("../../sprag-core/src").join(file)));
    found.extend(of_core.filter_map(surface).filter(|(name, _)| !ours.contains(name)));
    found.retain(|(name, _)| exported.contains(name));
    found.sort_by(|one, other| one.0.cmp(&other.0));
    assert_eq!(BTreeSet::from_iter(found.iter().map(|(name, _)| name.clone())), exported);
    let items = found.into_iter().map(|(_, item)| item).collect();
    prettyplease::unparse(&syn::File { shebang: None, attrs: Vec::new(), items })
}

//! `#[derive(Typed)]`. Use it through the `nearwire` crate.

#![forbid(unsafe_code)]

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, LitStr, Member, Result, parse_macro_input, parse_quote};

/// Implements `Typed` for a struct, with its fields.
///
/// The type's name is the struct's, unless `#[nearwire(name = "market.Quote")]` gives another. A field whose name starts
/// with `_` is padding, and is left out.
#[proc_macro_derive(Typed, attributes(nearwire))]
pub fn derive_typed(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    implement(&input).unwrap_or_else(Error::into_compile_error).into()
}

fn implement(input: &DeriveInput) -> Result<TokenStream> {
    let Data::Struct(data) = &input.data else {
        return Err(Error::new(input.ident.span(), "only a struct can derive `Typed`"));
    };
    let mut generics = input.generics.clone();
    let is_generic = !generics.params.is_empty();
    let bounds = &mut generics.make_where_clause().predicates;
    let mut fields = Vec::new();
    for (field, member) in data.fields.iter().zip(data.fields.members()) {
        let name = match &member {
            Member::Named(name) => name.unraw().to_string(),
            Member::Unnamed(place) => place.index.to_string(),
        };
        if name.starts_with('_') {
            continue;
        }
        let field_type = &field.ty;
        if is_generic {
            bounds.push(parse_quote!(#field_type: ::nearwire::FieldType));
        }
        let offset = quote!(::core::mem::offset_of!(Self, #member));
        // With this span, the compiler points at a field whose type cannot be described.
        fields.push(quote_spanned!(field_type.span()=>
            ::nearwire::Field::of::<#field_type>(#name, #offset)
        ));
    }
    if is_generic {
        bounds.push(parse_quote!(Self: ::nearwire::Pod));
    }

    let (ident, name) = (&input.ident, type_name(input)?);
    let (parameters, arguments, bounds) = generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        impl #parameters ::nearwire::Typed for #ident #arguments #bounds {
            const NAME: &'static str = #name;
            const FIELDS: &'static [::nearwire::Field] = &[#(#fields),*];
        }
    })
}

fn type_name(input: &DeriveInput) -> Result<String> {
    let mut name = input.ident.unraw().to_string();
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("nearwire")) {
        attribute.parse_nested_meta(|setting| {
            if !setting.path.is_ident("name") {
                return Err(setting.error("the only setting is `name = \"...\"`"));
            }
            name = setting.value()?.parse::<LitStr>()?.value();
            Ok(())
        })?;
    }
    Ok(name)
}

//! The stylesheet, script and icon, built in and served under their checksums.

use actix_web::{HttpResponse, web::Path};

#[derive(rust_embed::Embed)]
#[folder = "static"]
struct Assets;

pub fn url(name: &str) -> String {
    let hash = Assets::get(name).map_or_default(|asset| asset.metadata.sha256_hash());
    format!("/static/{}/{name}", data_encoding::HEXLOWER.encode(&hash[..6]))
}

pub async fn serve(path: Path<(String, String)>) -> HttpResponse {
    let (version, name) = path.into_inner();
    let Some(asset) = Assets::get(&name) else { return HttpResponse::NotFound().finish() };
    // During an upgrade, another process's page may ask for a version that we don't have.
    let caching =
        if url(&name).contains(&format!("/{version}/")) { "public, max-age=31536000, immutable" } else { "no-store" };
    HttpResponse::Ok()
        .content_type(asset.metadata.mimetype())
        .insert_header(("cache-control", caching))
        .body(asset.data.into_owned())
}

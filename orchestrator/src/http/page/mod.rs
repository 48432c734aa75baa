//! Serves the status page. Its static files are built into the binary, and they poll `status.json`
//! and draw it. A stream's own view also uses the routes that read that stream.
//!
//! Every URL in them is relative, so the page also works under a proxy's path prefix.

use axum::Router;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::routing::get;

/// Clients choose their own names. Should one ever reach the page as markup, it can run nothing.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; \
                      frame-ancestors 'none'; require-trusted-types-for 'script'";

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The path, media type and content of each file.
const FILES: [(&str, &str, &str); 19] = [
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/page.css", "text/css; charset=utf-8", include_str!("page.css")),
    ("/icon.svg", "image/svg+xml", include_str!("icon.svg")),
    ("/main.js", SCRIPT, include_str!("main.js")),
    ("/bus.js", SCRIPT, include_str!("bus.js")),
    ("/chart.js", SCRIPT, include_str!("chart.js")),
    ("/dom.js", SCRIPT, include_str!("dom.js")),
    ("/forwarding.js", SCRIPT, include_str!("forwarding.js")),
    ("/format.js", SCRIPT, include_str!("format.js")),
    ("/history.js", SCRIPT, include_str!("history.js")),
    ("/components.js", SCRIPT, include_str!("components.js")),
    ("/view.js", SCRIPT, include_str!("view.js")),
    ("/board.js", SCRIPT, include_str!("board.js")),
    ("/cards.js", SCRIPT, include_str!("cards.js")),
    ("/health.js", SCRIPT, include_str!("health.js")),
    ("/live.js", SCRIPT, include_str!("live.js")),
    ("/node.js", SCRIPT, include_str!("node.js")),
    ("/stream.js", SCRIPT, include_str!("stream.js")),
    ("/tables.js", SCRIPT, include_str!("tables.js")),
];

pub fn router() -> Router {
    FILES.into_iter().fold(Router::new(), |router, (path, media_type, content)| {
        let headers = [
            (CONTENT_TYPE, media_type),
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            // An upgrade changes the files but not their paths.
            (CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get((headers, content)))
    })
}

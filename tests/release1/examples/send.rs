//! Sends files to a partner: `cargo run --example send -- STATE PARTNER PATH...`

use eoj_sender::{Config, Event, Request, Sender};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [state, partner, paths @ ..] = &arguments[..] else { return Err("give STATE PARTNER PATH...".into()) };

    let report = |event| match event {
        Event::Receipt(receipt) => println!("job {} is signed by {}", receipt.job, receipt.signed_by),
        Event::Failed { source, reason, .. } => eprintln!("{}: {reason}", source.display()),
        _ => {}
    };
    let sender = Sender::new(Config::new(state), report).await?;
    let summary = sender.send(Request::new(paths, partner), async { _ = tokio::signal::ctrl_c().await }).await?;
    println!("{} bytes have a receipt", summary.bytes);
    Ok(())
}

//! Takes files from partners until it is interrupted: `cargo run --example receive -- STATE DIR`

use eoj_receiver::{Config, Event, Receiver};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [state, folder] = &arguments[..] else { return Err("give STATE DIR".into()) };

    let report = |event| match event {
        Event::Published { folder, receipt, .. } => {
            receipt.deliveries.iter().for_each(|delivery| println!("{:?}", folder.join(&delivery.path)));
        }
        Event::Warning { message, .. } => eprintln!("{message}"),
        _ => {}
    };
    let receiver = Receiver::bind(Config::new(state, folder), report).await?;
    println!("listening on {}", receiver.address());
    Ok(receiver.run(async { _ = tokio::signal::ctrl_c().await }).await?)
}

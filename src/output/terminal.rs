use std::io::{self, Write};

use eoj_agent::console::Stream;
use indicatif::TermLike;

/// Standard error as a terminal for an agent's bars. It goes by the agent's queue, so Ctrl-S stops only the drawing.
#[derive(Debug)]
pub struct Detached;

/// By the rule that the library has for its own terminal.
pub fn can_draw() -> bool {
    !indicatif::ProgressDrawTarget::stderr().is_hidden()
}

impl Detached {
    fn move_cursor(&self, cells: usize, direction: char) -> io::Result<()> {
        if cells == 0 { Ok(()) } else { self.write_str(&format!("\x1b[{cells}{direction}")) }
    }
}

impl TermLike for Detached {
    fn width(&self) -> u16 {
        eoj_disk::system::terminal_width().unwrap_or(80)
    }

    fn move_cursor_up(&self, rows: usize) -> io::Result<()> {
        self.move_cursor(rows, 'A')
    }

    fn move_cursor_down(&self, rows: usize) -> io::Result<()> {
        self.move_cursor(rows, 'B')
    }

    fn move_cursor_right(&self, columns: usize) -> io::Result<()> {
        self.move_cursor(columns, 'C')
    }

    fn move_cursor_left(&self, columns: usize) -> io::Result<()> {
        self.move_cursor(columns, 'D')
    }

    fn write_line(&self, text: &str) -> io::Result<()> {
        self.write_str(&format!("{text}\n"))
    }

    fn write_str(&self, text: &str) -> io::Result<()> {
        Stream::Error.write_all(text.as_bytes())
    }

    fn clear_line(&self) -> io::Result<()> {
        self.write_str("\r\x1b[2K")
    }

    fn flush(&self) -> io::Result<()> {
        Ok(())
    }
}

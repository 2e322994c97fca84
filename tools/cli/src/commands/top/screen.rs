//! Lays a frame out on a terminal of any size. Partitions get the room first, and events the rest.

use super::frame::{Frame, HEADING};
use cloison_protocol::State;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Modifier, Style};
use ratatui::text::{Line, Text};
use ratatui::widgets::{Row, Table};

/// `first_row` is how far the table has been scrolled, and is brought within what can be.
pub fn draw(screen: &mut ratatui::Frame, frame: &Frame, first_row: &mut usize) {
    let style = |modifier| Style::new().add_modifier(modifier);
    let length = |cells: usize| Constraint::Length(u16::try_from(cells).unwrap_or(u16::MAX));
    let room = usize::from(screen.area().height).saturating_sub(4);
    let shown = frame.rows.len().min(room);
    *first_row = (*first_row).min(frame.rows.len() - shown);
    let parts = [length(2), length(shown + 1), Constraint::Fill(1), length(1)];
    let [summary, table, mut events, help] = Layout::vertical(parts).areas(screen.area());

    screen.render_widget(Line::styled(&frame.summary, style(Modifier::BOLD)), summary);

    let rows = frame.rows.iter().skip(*first_row).map(|(state, cells)| {
        Row::new(cells.iter().map(String::as_str)).style(match state {
            State::Running => Style::new(),
            State::Stopped => style(Modifier::DIM),
            State::Crashed => style(Modifier::BOLD),
        })
    });
    let widths = HEADING.iter().enumerate().map(|(column, heading)| {
        let cells = frame.rows.iter().map(|(_, cells)| cells[column].len());
        length(cells.fold(heading.len(), usize::max))
    });
    let heading = Row::new(HEADING).style(style(Modifier::REVERSED));
    screen.render_widget(Table::new(rows, widths).header(heading).column_spacing(2), table);

    (events.y, events.height) = (events.y + 1, events.height.saturating_sub(1));
    let latest = frame.events.iter().skip(frame.events.len().saturating_sub(events.height.into()));
    screen.render_widget(latest.map(String::as_str).collect::<Text>(), events);

    let keys =
        if shown < frame.rows.len() { "q leaves, and the arrows scroll" } else { "q leaves" };
    screen.render_widget(Line::styled(keys, style(Modifier::DIM)), help);
}

#[cfg(test)]
mod tests {
    use super::*;
    use ratatui::{Terminal, backend::TestBackend};

    fn drawn(width: u16, height: u16, mut first_row: usize) -> String {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|it| draw(it, &super::super::frame::tests::frame(), &mut first_row)).unwrap();
        terminal.backend().to_string()
    }

    #[test]
    fn any_window_works_and_a_low_one_scrolls() {
        let whole = drawn(80, 24, 9);
        assert!(whole.contains("db    running  1-3,7  25%") && whole.contains("no way"), "{whole}");
        let low = drawn(80, 5, 9);
        assert!(low.contains("new") && !low.contains("db") && low.contains("scroll"), "{low}");
        for (width, height) in [(1, 0), (1, 1), (10, 3), (3, 100)] {
            drawn(width, height, 1);
        }
    }
}

mod generate;
mod oracle;
